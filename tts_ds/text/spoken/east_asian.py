"""Rules for Chinese, Japanese and Korean, where the word after a number decides how it is said.

WeTextProcessing's grammars read only times and fractions here, one whole span at a time. Given more, they take
decimals for dates and hyphens for minus signs, and lose digits from a hundred million up.
"""

import regex

from tts_ds.text.spoken import amounts, names, numerals, ordinals
from tts_ds.text.spoken.conventions import conventions_of
from tts_ds.text.spoken.notation import Number, parse
from tts_ds.text.spoken.numerals import primary_of
from tts_ds.text.spoken.spans import NUMBER, Found, Outcome, Rule, Said, any_of
from tts_ds.text.spoken_1.grammars import by_grammar

# What the grammars and the rules write, beside numerals and names.
CHARACTERS = {"zh": "两幺点分之秒下正", "ja": "時分の秒"}
_SCALE = r"[十百千万亿萬億兆]*"
# Chinese measure words, before which 2 is 两.
_MEASURES = (
    "[个個位名人只隻条條张張本件台辆輛架艘家所座间間套双雙对對份杯瓶碗袋箱盒包块塊元角毛斤吨噸克米里升倍次遍场場"
    "天周週岁歲年秒点點种種项項篇首部支根颗顆粒片棵头頭匹枚门門节節封亩畝户戶笔筆款批趟页頁字票步成多余餘万萬亿億千百]"
    "|小时|小時|分钟|分鐘|公里|公斤|公顷|厘米|毫米|毫升|毫克|平方|立方|美元|欧元|英镑|日元|港元|星期"
)
# Before these, it is 二.
_RANKS = "[月日号號楼樓]|年级|年級|世纪|世紀"
_OTHER_COUNTERS = "[度分层層折章卷届屆班级級期线線]|摄氏度"
_DURATION_BEFORE = "距今|过了|過了|长达|長達|历经|历时|已有|已经|有|约|約|近|超过|持续|延续"
_DURATION_AFTER = "年(?:的?历史|的?歷史|之久|前|后|後)"
_MOBILE = regex.compile(r"1[3-9]\d(?!0{5})\d{8}")
_UNSAID_UNITS = regex.compile("byte|watt|volt|hertz")
# Korean counters that take native numerals, and those that take Sino-Korean ones.
_NATIVE_COUNTERS = r"시간|개(?![월국년])|명|마리|살|시|잔|병|권|장|대|벌|켤레|송이|그릇|번째|사람|가지|군데|달(?!러)|곳"
_SINO_COUNTERS = r"원|년|월|일|초|층|개월|퍼센트|달러|학년|[만억]"


def rules(language: str) -> list[Rule]:
    """Return the rules for Chinese, Japanese or Korean, in the order in which they are tried."""
    if primary_of(language) == "ko":
        return [
            Rule("counter", rf"(?P<digits>[1-9]\d?) ?(?P<counter>{_NATIVE_COUNTERS})", _korean_native),
            Rule("counter", rf"(?P<low>{NUMBER})(?= ?\p{{Hangul}})", _korean),
        ]
    units = any_of(sign for sign, unit in names.UNITS.items() if not _UNSAID_UNITS.search(unit))
    currency = any_of(names.CURRENCIES)
    amount = rf"(?P<low>{NUMBER})(?:(?P<first_unit>%|°C)?(?P<dash>[-~～〜]| - )(?P<high>{NUMBER}))?"
    sign = r"(?P<sign>[-+])?"
    return [
        Rule("time", r"(?P<time>(?:[01]?\d|2[0-4]):[0-5]\d)(?:[-~～](?P<end>(?:[01]?\d|2[0-4]):[0-5]\d))?", _time),
        Rule("fraction", r"(?P<top>[1-9]\d?)(?P<slash>[/⁄])(?P<bottom>[1-9]\d{0,2})", _fraction),
        Rule("year", r"(?P<low>[12]\d{3})(?:(?:[-~～]| - )(?P<high>[12]\d{3}))?(?= ?年)", _year),
        Rule("money", rf"{sign}(?P<currency>{currency}) ?{amount}(?P<scale>{_SCALE})", _quantity),
        Rule("money", rf"{sign}{amount}(?P<scale>{_SCALE}) ?(?P<currency>{currency})", _quantity),
        Rule("measure", rf"{sign}{amount}(?P<scale>{_SCALE}) ?(?P<unit>{units})", _quantity),
        Rule("number", rf"{sign}{amount}", _quantity),
    ]


def _time(found: Found) -> Outcome:
    primary = primary_of(found.language)
    times = [found[group] for group in ("time", "end") if found[group]]
    is_time = found.follows(r"[上下中]午|[早晚]上|凌晨|傍晚|[今明昨][晚早]|午[前後]") or bool(found["end"])
    if not is_time and regex.search(
        "比分|比例|战胜|击败|不敌|获胜|取胜|领先|落后|[赢输胜]", found.before + found.after
    ):
        return None
    said = [by_grammar(time.removeprefix("0") if time[1] != ":" else time, primary) for time in times]
    if not all(words.isalpha() and regex.search("[点時]", words) for words in said):
        return None
    if primary == "zh":
        said = [regex.sub("^二点", "两点", words) for words in said]
    is_sure = is_time and not found["end"] and not found.precedes("[分点時]")
    return Said(conventions_of(found.language).signs["-"].join(said), is_sure)


def _fraction(found: Found) -> Outcome:
    if not ordinals.is_fraction(found):
        return None
    words = by_grammar(f"{found['top']}/{found['bottom']}", primary_of(found.language))
    return Said(words, found["slash"] == "⁄" or found.precedes("[的の]")) if words.isalpha() else None


def _year(found: Found) -> Outcome:
    if primary_of(found.language) != "zh":
        return None
    year, is_dated = int(found["low"]), found.precedes(r"年 ?\d+ ?月|年[代初底末度]")
    may_be_duration = found.follows(_DURATION_BEFORE) or found.precedes(_DURATION_AFTER) or year % 100 == 0
    if not is_dated and year % 10 == 0 and may_be_duration and (year != 2000 or found.follows(_DURATION_BEFORE)):
        return Said(_words(Number(found["low"]), found.language), False) if not found["high"] else None
    words = "到".join(
        numerals.digit_by_digit(found[group], found.language) for group in ("low", "high") if found[group]
    )
    return Said(words, not found["high"] and (is_dated or (year < 2100 and not may_be_duration)))


def _words(number: Number, language: str, is_counting: bool = False) -> str:
    if number.whole.startswith("0") and len(number.whole) > 1:
        return amounts.number_in_words(number, language)
    words = amounts.number_in_words(number, language, "cardinal")
    if primary_of(language) != "zh":
        return words.replace("〇", "零")
    return "两" if is_counting and words == "二" else regex.sub("^二(?=[千万亿萬億])", "两", words)


def _quantity(found: Found) -> Outcome:
    language, signs = found.language, conventions_of(found.language).signs
    parsed = [parse(found[group], language) for group in ("low", "high") if found[group]]
    numbers = [number for number in parsed if number]
    unit = names.UNITS.get(found["unit"], "")
    if len(numbers) < len(parsed) or found["first_unit"] not in ("", found["unit"]):
        return None
    is_bare = not (unit or found["currency"])
    if is_bare and not found["high"] and not found["sign"]:
        return _alone(found, numbers[0])
    is_counting = found.precedes(_MEASURES) if is_bare else unit not in ("percent", "permille", "celsius")
    words = signs["-"].join(_words(number, language, is_counting) for number in numbers) + found["scale"]
    is_sure = len(numbers) == 1 and numbers[0].is_sure and not is_bare and not found["unit"].isalpha()
    is_cold = unit == "celsius" or found.precedes("度|摄氏度")
    if found["sign"] == "-" and is_cold and primary_of(language) == "zh":
        words, is_sure = f"零下{words}", is_sure and not found.follows("零下")
    if found["currency"]:
        name = names.currency_name(found["currency"], 2, language)
        # The text may name the currency as well. A price with decimals is as often said in its smaller units.
        words += "" if found.precedes(name) else name
        is_sure = is_sure and not numbers[0].fraction
    elif unit:
        words = names.with_unit(words, unit, 2, language) or ""
    if found["sign"] == "+":
        words, is_sure = signs["+"] + words, False
    elif found["sign"] and "零下" not in words:
        # After a word it may be a hyphen, as in 碳-14.
        is_hyphen = is_bare and found.follows(r"[^\W为是至到于得はがで]") and not found.before.endswith(" ")
        words = f"-{words}" if is_hyphen else numerals.negative(words, language) or ""
        is_sure = False
    return Said(words, is_sure) if words else None


def _alone(found: Found, number: Number) -> Said:
    language, digits = found.language, number.whole
    if found.precedes("[月日]") and len(digits) == 2 and not number.fraction:
        return Said(_words(Number(str(int(digits))), language))
    if primary_of(language) == "ja":
        is_label = amounts.is_label(found) or digits.startswith("0") or found.precedes("番|号")
        is_counted = len(digits) < 3 or not number.is_bare or found.precedes(r"[\p{Han}\p{Katakana}]")
        return Said(_words(number, language), number.is_sure and is_counted and not is_label)
    is_rank = found.follows("第") or found.precedes(_RANKS)
    is_counted = found.precedes(_MEASURES) and not is_rank
    is_named = is_rank or is_counted or found.precedes(_OTHER_COUNTERS)
    words = _words(number, language, is_counted or (found.precedes("[分度层層]") and not is_rank))
    if number.fraction:
        return Said(words, number.is_sure and (is_named or not found.precedes(r"\p{L}")))
    if len(digits) == 2 and found.precedes("[后後折]"):
        return Said(numerals.digit_by_digit(digits, language), is_sure=False)
    if len(digits) < 3:
        # 98年 may be a year, and 2 may count what follows.
        is_year = len(digits) == 2 and found.precedes("年(?![代级級])") and (digits >= "50" or digits < "10")
        # With no counter after them, two digits may be said one by one, as in 1米82 and 51劳动节.
        is_spelled = len(digits) == 2 and not is_named and (found.precedes(r"\p{Han}") or found.follows(r"\d ?\p{Han}"))
        is_open_two = digits == "2" and not (is_rank or is_counted) and not found.follows("第")
        return Said(words, not (is_year or is_spelled or is_open_two or (digits[0] == "0" and len(digits) > 1)))
    if number.is_grouped or found.follows("第"):
        return Said(words, number.is_sure)
    is_dialled = amounts.is_label(found) or digits in amounts.SERVICE_NUMBERS or bool(_MOBILE.fullmatch(digits))
    if is_counted and not found.precedes("年|次[列航班车]|[房室]"):
        return Said(words, not (is_dialled and not digits.endswith("0")) and not digits.startswith("0"))
    if len(digits) == 4 and 1900 < number.value < 2100 and not digits.endswith("00") and not is_counted:
        words = numerals.digit_by_digit(digits, language)
    elif not is_named and (is_dialled or found.precedes("[房室路]") or (len(digits) > 4 and not digits.endswith("00"))):
        words = numerals.digit_by_digit(digits, language).replace("一", "幺")
    return Said(words, is_sure=False)


def _korean_native(found: Found) -> Outcome:
    value, counter = int(found["digits"]), found["counter"]
    if found.follows("제") or (counter == "시" and value > 12):
        return None
    words = "첫" if (value, counter) == (1, "번째") else numerals.form(value, "ko", "cardinal-native-attributive")
    # Several of these counters have a second meaning, which takes the other numerals.
    return Said(f"{words} {counter}", is_sure=False)


def _korean(found: Found) -> Outcome:
    if not (number := parse(found["low"], found.language)):
        return None
    words = amounts.number_in_words(number, found.language)
    if found.precedes("월"):
        words = {"육": "유", "십": "시"}.get(words, words)
    return Said(words, number.is_sure and found.precedes(_SINO_COUNTERS))
