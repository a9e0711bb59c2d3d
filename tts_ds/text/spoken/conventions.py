"""The facts about reading a language's numbers that CLDR lacks. A language with no entry gets fewer readings."""

from dataclasses import dataclass, field

# In these languages numerals do not decline, or CLDR has all their forms right. In any other, no number is sure.
_FORMS_ON_RECORD = frozenset(
    "af az bg ca da de en eo es fa fr hi hu id it ja ms nb ne nl nn no pt sv th tr vi yue zh".split()  # noqa: SIM905
)
# These languages say 1984 as nineteen hundred and eighty-four when it is a year.
YEARS_IN_HUNDREDS = frozenset({"af", "da", "de", "fo", "hi", "is", "lb", "nb", "ne", "nl", "nn", "no", "sv"})
# These languages write an ordinal with a full stop.
DOTTED_ORDINALS = frozenset("bs cs da de et fi fo hr hu is lb lv nb nn no pl sk sl sr tr".split())  # noqa: SIM905


@dataclass(frozen=True)
class Conventions:
    """The words and habits with which one language reads its numbers."""

    # The words for signs. "-" is that of a range, and ":" that of a score.
    signs: dict[str, str] = field(default_factory=dict)
    # Where CLDR's name is not the spoken one: a unit's template, or a currency's "singular|plural".
    names: dict[str, str] = field(default_factory=dict)
    currency_signs: dict[str, str] = field(default_factory=dict)
    # A price with cents, from its {amount} with the currency, and its {cents}.
    price: str = ""
    # The word for the slash of a rate, as in €/month.
    per: str = ""
    # The word between millions and what they count.
    of: str = ""
    # True if 3,14 is "three comma fourteen".
    has_whole_decimals: bool = False
    # A time of day, on the hour and with minutes, and the words that come before and after one.
    clock: tuple[str, str] | None = None
    before_time: str = ""
    after_time: str = ""
    before_year: str = ""
    # Words near which digits are dialled or keyed in, and count nothing.
    labels: str = r"\bPIN\b|\btel\b"
    # The endings that are written after an ordinal's digits.
    ordinal_endings: str = ""
    # The "singular|plural" of denominators from 2 up. Later ones are the ordinal.
    denominators: tuple[str, ...] = ()
    # Nouns that are likely feminine. This only chooses among unsure readings.
    feminine: str = ""


_CONVENTIONS = {
    "de": Conventions(
        signs={
            "-": "bis",
            ":": "zu",
            ".": "Punkt",
            "+": "plus",
            "×": "mal",
            "§": "Paragraf",
            "#": "Nummer",
            "Nr.": "Nummer",
        },
        names={"JPY": "Yen"},
        currency_signs={"Euro": "EUR"},
        price="{amount} {cents}",
        per="pro",
        clock=("{hour} Uhr", "{hour} Uhr {minute}"),
        before_time=r"\b(?:um|ab|gegen|bis|von|seit|vor)",
        after_time="Uhr|h",
        before_year=r"\b(?:Jahre?s?|Jahrgang|Baujahr|anno|Sommer|Herbst|Winter|Frühjahr|Frühling|Anfang|Mitte|Ende)",
        labels=r"nummer|\bPIN\b|code|\btel|\b(?:an|not)?ruf|\bwähle|vorwahl|postleit|\bPLZ\b|hotline|durchwahl|kennzahl|geheimzahl",
        denominators=("halb", "Drittel", "Viertel", "Fünftel", "Sechstel", "Siebtel", "Achtel", "Neuntel", "Zehntel"),
        feminine=r"\p{Lu}\w*(?:e|ung|heit|keit|schaft|ion|tät)|Frau|Person|Nacht",
    ),
    "es": Conventions(
        signs={
            "-": "a",
            ":": "a",
            ".": "punto",
            "+": "más",
            "×": "por",
            "#": "número",
            "n.º": "número",
            "nº": "número",
        },
        names={"JPY": "yen|yenes"},
        currency_signs={"euros": "EUR"},
        price="{amount} con {cents}",
        per="por",
        of="de",
        has_whole_decimals=True,
        clock=("{hour}", "{hour} y {minute}"),
        before_time=r"\blas?",
        before_year=r"\b(?:en|de|del|desde|hasta|año)",
        labels=r"número|\bPIN\b|código|clave|\btel|ll[aá]m|m[aá]r(?:ca|que)|móvil|celular|extensión|\bDNI\b",
        ordinal_endings=r"\.?(?:er|ra|ro|da|do|ta|to|ma|mo|va|vo|na|no)",
        denominators=("medio|medios", "tercio|tercios"),
        feminine=r"(?!días?\b|\w+mas?\b|para\b|hasta\b)\w{2,}(?:as?|ión|iones|dad|dades)|mujer(?:es)?|vez|veces",
    ),
    "fr": Conventions(
        signs={
            "-": "à",
            ":": "à",
            ".": "point",
            "+": "plus",
            "×": "fois",
            "#": "numéro",
            "n°": "numéro",
            "N°": "numéro",
        },
        names={"JPY": "yen|yens"},
        currency_signs={"euros": "EUR", "euro": "EUR"},
        price="{amount} {cents}",
        per="par",
        of="de",
        has_whole_decimals=True,
        clock=("{hour} {hours}", "{hour} {hours} {minute}"),
        before_time=r"(?:\bà|\bvers|\bdès|\best)",
        before_year=r"\b(?:en|de|depuis|année)",
        labels=r"numéro|\bPIN\b|code|\btél|appel|compos|poste",
        ordinal_endings="er|re|ère|e|ème|eme|ième",
        denominators=("demi|demis", "tiers", "quart|quarts"),
        feminine=r"(?:\w+(?:tion|ette|elle|ance|ence|ure|ée|ine|ille|onne)|femme|minute|seconde|place|nuit)s?|fois",
    ),
    "it": Conventions(
        signs={"-": "a", ":": "a", ".": "punto", "+": "più", "×": "per", "#": "numero"},
        names={"JPY": "yen", "percent": "{} per cento"},
        currency_signs={"euro": "EUR"},
        price="{amount} e {cents}",
        of="di",
        has_whole_decimals=True,
        clock=("{hour}", "{hour} e {minute}"),
        before_time=r"\b(?:alle|dalle|le|ore)",
        labels=r"numero|\bPIN\b|codice|\btel|chiam",
        denominators=("mezzo|mezzi", "terzo|terzi", "quarto|quarti", "quinto|quinti"),
        feminine=r"(?![mb]ilione)\w{2,}(?:a|ione)",
    ),
    "pt": Conventions(
        signs={"-": "a", ":": "a", ".": "ponto", "+": "mais", "×": "vezes", "#": "número"},
        names={"BRL": "real|reais", "JPY": "iene|ienes"},
        price="{amount} e {cents}",
        of="de",
        has_whole_decimals=True,
        clock=("{hour} {hours}", "{hour} e {minute}"),
        before_time=r"(?:\bàs?|\bas|\bdas|\bsão)",
        before_year=r"\b(?:em|de|desde|até|ano)",
        labels=r"número|\bPIN\b|código|senha|\btel|lig[aou]|\bCEP\b",
        denominators=("meio|meios", "terço|terços"),
        feminine=r"(?!dias?\b|\w+mas?\b|para\b)\w{2,}(?:as?|ção|ções|dades?)|mulher(?:es)?|vez(?:es)?",
    ),
    "nl": Conventions(
        signs={"-": "tot", ".": "punt", "+": "plus", "×": "keer", "#": "nummer"},
        currency_signs={"euro": "EUR"},
        price="{amount} {cents}",
        has_whole_decimals=True,
        clock=("{hour} uur", "{hour} uur {minute}"),
        before_time=r"\b(?:om|vanaf|tot|rond)",
        after_time="uur|u",
        before_year=r"\bjaar",
        labels=r"nummer|\bPIN|code|\btel|\bbel",
        ordinal_endings="e|de|ste",
    ),
    "ru": Conventions(
        signs={".": "точка", "+": "плюс", "×": "на", "№": "номер", "§": "параграф"},
        currency_signs={"руб.": "RUB", "руб": "RUB"},
        has_whole_decimals=True,
        clock=("{hour} ноль-ноль", "{hour} {minute}"),
        before_time=r"\b(?:в|с|до|к|на|после|около)",
        labels=r"\bкод|\bтел|звон|набер|индекс|\bпин",
        ordinal_endings=r"-[а-яё]{1,3}",
        feminine=r"(?!дня\b|часа\b)\w{2,}[аяиы]",
    ),
    "pl": Conventions(feminine=r"\w{2,}a|kobiety|osoby|godziny|minuty|sekundy"),
    "zh": Conventions(
        signs={"-": "到", ":": "比", ".": "点", "+": "加", "×": "乘"},
        names={"percent": "百分之{}", "permille": "千分之{}", "CNY": "元"},
        labels="电话|電話|手机|号码|號碼|拨|撥|致电|热线|码|碼|编号|邮编|尾号|单号|账号|卡号|房间|房号|分机|航班|车牌",
    ),
    "ja": Conventions(
        signs={"-": "から", ":": "対", ".": "点", "+": "プラス", "×": "かける"},
        names={"USD": "ドル", "GBP": "ポンド", "celsius": "{}度"},
        labels="電話|番号|コード|〒",
    ),
    "ko": Conventions(signs={"-": "에서"}, names={"percent": "{}퍼센트", "KRW": "원"}),
}
_NONE = Conventions()


def conventions_of(language: str) -> Conventions:
    """Return the language's conventions, which are empty if none are on record."""
    return _CONVENTIONS.get(language.partition("-")[0], _NONE)


def has_conventions(language: str) -> bool:
    """Return whether the language's way of reading numbers is on record."""
    return language.partition("-")[0] in (*_CONVENTIONS, "en")


def has_all_forms(language: str) -> bool:
    """Return whether all forms of the language's numerals are known, so that a reading can be sure."""
    return language.partition("-")[0] in _FORMS_ON_RECORD
