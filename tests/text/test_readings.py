"""Spans that are easy to misread, each with its right reading and how sure the text lets one be of it."""

import re

import pytest

from tts_ds import UserError
from tts_ds.text.spoken import Normalizer, Purpose, read

# Each line is a language, a text and its reading. These are written out in training too.
SURE = """
fr | Le café coûte 2€50. | Le café coûte deux euros cinquante.
fr | à 1€90 | à un euro quatre-vingt-dix
it | Costa 4€50. | Costa quattro euro e cinquanta.
de | Das macht 9€99. | Das macht neun Euro neunundneunzig.
pt | R$ 1,50 | um real e cinquenta
ja | 人口は125,000,000人です。 | 人口は一億二千五百万人です。
ja | 300,000,000円 | 三億円
ja | 150,000,000円 | 一億五千万円
ja | 105,000,000個 | 一億五百万個
es | Vinieron 25 000 personas. | Vinieron veinticinco mil personas.
de | Es kamen 12 000 Leute. | Es kamen zwölftausend Leute.
de | Es sind 100 000 Euro. | Es sind einhunderttausend Euro.
it | Sono 12 000 persone. | Sono dodicimila persone.
nl | Er zijn 20 000 mensen. | Er zijn twintigduizend mensen.
pt | 100 000 | cem mil
en | 100 000 | one hundred thousand
fr | le 2 000e client | le deux millième client
en | Cut 2-3/4 inches. | Cut two and three quarters inches.
en | Add 1-1/2 cups. | Add one and a half cups.
en | They raised $7 Million. | They raised seven million dollars.
en | A debt of $1.2T. | A debt of one point two trillion dollars.
en | It sold for £2mn. | It sold for two million pounds.
en | It raised $5mn. | It raised five million dollars.
en | A $5-10 million loss. | A five to ten million dollar loss.
en | It costs $5-10 million. | It costs five to ten million dollars.
en | It costs $10-20. | It costs ten to twenty dollars.
en | $1,250.50, £3.99 | one thousand two hundred fifty dollars and fifty cents, three pounds and ninety nine pence
en | $1 or $0.05 | one dollar or five cents
en-IN | It costs ₹5 lakh. | It costs five lakh rupees.
pt | Custa R$ 2 milhões. | Custa dois milhões de reais.
de | Sie zahlen €3 Millionen. | Sie zahlen drei Millionen Euro.
de | €5 Mio | fünf Millionen Euro
es | €3 millones | tres millones de euros
es-MX | El taco cuesta $25. | El taco cuesta veinticinco pesos.
es-AR | $20 | veinte pesos
es-CO | Cuesta $20.000. | Cuesta veinte mil pesos.
fr-CA | Il coûte 20 $. | Il coûte vingt dollars.
en | It has 1,000mAh. | It has one thousand milliamp hours.
en | 3.5 km at 60 mph, −5 °C | three point five kilometers at sixty miles per hour, minus five degrees Celsius
en | We expect 500-1000 people. | We expect five hundred to one thousand people.
en | 10-20% in 1914–1918 | ten to twenty percent in nineteen fourteen to nineteen eighteen
en | By June 30% had gone. | By June thirty percent had gone.
en | He has 20/20 vision. | He has twenty twenty vision.
en | The 9/11 attacks, 50/50. | The nine eleven attacks, fifty fifty.
en | Call 911 or 1-800-555-0199. | Call nine one one or one, eight hundred, five five five, zero one nine nine.
en | (555) 123-4567 | five five five, one two three, four five six seven
en | The Dr. lives at 12 Elm Dr. | The Doctor lives at twelve Elm Drive.
en | I live on Main St. It is nice. | I live on Main Street. It is nice.
en | Dr. Smith of Baker St. in St. Louis | Doctor Smith of Baker Street in Saint Louis
en | Mr. and Mrs. Lee & Co., e.g. R&D | Mister and Missus Lee and Company, for example R and D
en | It leaves at 7.45 am. | It leaves at seven forty five AM.
en | Lunch is at 12.15 p.m. today. | Lunch is at twelve fifteen PM today.
en | March 3, 1999 or 5 Jan 2020 | March third, nineteen ninety nine or the fifth of January twenty twenty
en-GB | Born on 05/11/1990. | Born on the fifth of November nineteen ninety.
en | the 21st, the 1990s, No. 5 | the twenty first, the nineteen nineties, number five
en | In 1984, 1250 people | In nineteen eighty four, one thousand two hundred fifty people
de | Beginn ist 19.30 Uhr. | Beginn ist neunzehn Uhr dreißig.
fr | 4 Mds€ | quatre milliards d'euros
fr | 14h30 | quatorze heures trente
zh | 他得了第2名。 | 他得了第二名。
zh | 请看第2页。 | 请看第二页。
zh | 今天是2月2日 | 今天是二月二日
zh | 今天是 2025 年 3 月 5 日。 | 今天是 二零二五 年 三 月 五 日。
zh | 我有 2 个苹果。 | 我有 两 个苹果。
zh | 体重增加了10.5。 | 体重增加了十点五。
zh | 得分是11.25， | 得分是十一点二五，
zh | 下午2:30用了50% | 下午两点三十分用了百分之五十
ko | 10월에 가요. | 시월에 가요.
ru | Это 7-й дом. | Это седьмой дом.
ru | в 1990 году | в тысяча девятьсот девяностом году
ru | в 1900 году, в 1940 году | в тысяча девятисотом году, в тысяча девятьсот сороковом году
es | Vive en el 3er piso. | Vive en el tercer piso.
es | Hace 25ºC. | Hace veinticinco grados Celsius.
de | Die 1980er Jahre. | Die neunzehnhundertachtziger Jahre.
de | im Jahr 1990 | im Jahr neunzehnhundertneunzig
de | am 14. August | am vierzehnten August
es-MX | $25 pesos | veinticinco pesos
es-MX | $5 millones de dólares | cinco millones de dólares
es | $25 pesos | veinticinco pesos
pt-BR | R$ 5,50 reais | cinco reais e cinquenta
ko | 0원 | 영원
zh-TW | 2萬，3.5 | 兩萬，三點五
en | in 44 B.C. | in forty four B.C.
en | Martin Luther King Jr. Day | Martin Luther King Junior Day
en | 10 - 3 = 7 | ten minus three equals seven
en | $.99 | ninety nine cents
en | 5 μm | five micrometers
en | $5 K | five thousand dollars
en | from $500 to $2 million | from five hundred dollars to two million dollars
hi | १२,३४,५६७ | बारह लाख चौंतीस हज़ार पाँच सौ सड़सठ
"""
# These keep a part as written in training.
UNSURE = """
en | at a ratio of 1:10 | at a ratio of one to ten
en | a 1:24 scale model | a one to twenty four scale model
es | unos 200.000 habitantes | unos doscientos mil habitantes
ru | 150 л. с. | сто пятьдесят л. с.
de | 1 Katze | eine Katze
de | 1 € | ein Euro
ru | В 2024 году 2 книги | В две тысячи двадцать четвертом году две книги
es | 21 personas, 1 libro | veintiuna personas, un libro
fr | 1 femme, 1 homme | une femme, un homme
pl | 2 kobiety | dwie kobiety
fr | Il y a 250.000 habitants. | Il y a deux cent cinquante mille habitants.
de | Nimm ½ Liter Milch. | Nimm ein halb Liter Milch.
de | Nur 2/3 der Gäste | Nur zwei Drittel der Gäste
es | 3/4 del camino | tres cuartos del camino
es | Llámenos al 900 123 456 | Llámenos al nueve cero cero, uno dos tres, cuatro cinco seis
fr | 1/3 du temps | un tiers du temps
ru | 1/2 стакана | одна вторая стакана
fr | Comptez 4-20 jours. | Comptez quatre à vingt jours.
fr | Ils ont gagné 20-3. | Ils ont gagné vingt à trois.
ru | 100-120 минут | сто - сто двадцать минут
es | el 30/4/1985 | el treinta de abril de mil novecientos ochenta y cinco
de | 2-100 Gäste | zwei bis einhundert Gäste
ru | $20 тысяч | двадцать тысяч долларов
en | It runs 2.5x faster. | It runs two point five times faster.
en | It needs 3.3V. | It needs three point three volts.
en | 1.5B weights, 1.5M views | one point five billion weights, one point five million views
en | 3.2k fans | three point two thousand fans
en | 5m users, 3m views, 5m tall | five million users, three million views, five meters tall
en | It was 5m. | It was five m.
en | a 5g network | a five g network
en | Wait 30s and retry. | Wait thirty seconds and retry.
en | It opens on 12/25. | It opens on December twenty fifth.
en | It ships 3/4/2027. | It ships March fourth twenty twenty seven.
en | +1 415 555 2671 | plus one, four one five, five five five, two six seven one
en | 5'11" | five foot eleven
en | The years 1990,1995. | The years nineteen ninety, nineteen ninety five.
en | In March 15 people died. | In March fifteen people died.
en | On 5 May Dr. Lee left. | On the fifth of May Doctor Lee left.
en | In 2004 Mayor Dr. Lee left. | In two thousand four Mayor Doctor Lee left.
en | In 1950 East St. Louis grew. | In nineteen fifty East Saint Louis grew.
de | Bis zum 24.12. ist offen. | Bis zum vierundzwanzigsten Zwölften ist offen.
de | am 03.10.2024 | am dritten Oktober zweitausendvierundzwanzig
de | Sie wurde 1984 geboren. | Sie wurde neunzehnhundertvierundachtzig geboren.
it | Il 1° maggio. | Il primo maggio.
zh | COVID-19疫情 | COVID-十九疫情
zh | 这是T-34坦克。 | 这是T-三十四坦克。
zh | 碳-14可以测年代。 | 碳-十四可以测年代。
zh | 距今3000年。 | 距今三千年。
zh | 过了1000年。 | 过了一千年。
ko | 3시에 사과 2개 | 세 시에 사과 두 개
ko | 학생 5명이, 고양이 4마리가 | 학생 다섯 명이, 고양이 네 마리가
de | CHF 38.– pro Person | achtunddreißig Schweizer Franken pro Person
de | Wählen Sie die 112. | Wählen Sie die einhundertzwölf.
de | Sie führten 16:10. | Sie führten sechzehn: zehn.
de | 12 €/m² | zwölf Euro pro Quadratmeter
es | temporada 2022/23 | temporada dos mil veintidós - veintitrés
ru | в 1941–1945 гг. мы | в тысяча девятьсот сорок первом - тысяча девятьсот сорок пятом годах мы
en | in 1:58.42 | in one fifty eight point four two
en | batting .312 | batting zero point three one two
en | Psalm 23:4 | Psalm twenty three: four
en | some 80s music, an iPhone 5s | some eighties music, an iPhone five s
en | 5 x 8 ft | five by eight feet
zh | 身高1米82 | 身高一米八十二
ru | до 62 руб. с 3 спальнями | до шестидесяти двух рублей с тремя спальнями
ru | 2,5 млн и 0,01 | две целых пять десятых миллиона и ноль целых одна сотая
ru | на 3-м этаже | на третьем этаже
ru | с 2000 по 2010 год | с двухтысячного по две тысячи десятый год
ru | с 5 до 10 | с пяти до десяти
ru | с 1 по 5 мая | с первого по пятое мая
ko | 3.5, 0.5 | 삼점오, 영점오
zh | 13800138000 | 幺三八零零幺三八零零零
it | 1 milione | un milione
es-MX | $25 USD | veinticinco dólares estadounidenses
en | $5 to $10 million | five to ten million dollars
en | between $5 and $10 million | between five and ten million dollars
en | 1-800-FLOWERS | one, eight hundred, FLOWERS
en | 1st-3rd, 1990s-2000s | first to third, nineteen nineties to two thousands
en | June 30-July 2 | June thirtieth to July second
en | 1000s of people | thousands of people
en | 1/3rd | one third
en | 5 in. wide | five inches wide
en | 2h30m | two hours and thirty minutes
en | p < 0.05 | p less than zero point zero five
en | S$5 | five Singapore dollars
en-GB | at 10.30 | at ten thirty
"""


def rows(table):
    return [line.split(" | ") for line in table.strip().splitlines()]


def in_training(text, language):
    return read(Normalizer(), text, language, Purpose.TRAINING)


@pytest.mark.parametrize(("language", "text", "said"), rows(SURE))
def test_a_sure_span_is_read_alike_in_training_and_synthesis(language, text, said):
    assert Normalizer().normalize(text, language) == in_training(text, language).text == said


@pytest.mark.parametrize(("language", "text", "said"), rows(UNSURE))
def test_an_unsure_span_is_read_only_at_synthesis(language, text, said):
    assert Normalizer().normalize(text, language) == said
    trained = in_training(text, language)
    assert not trained.is_sure and trained.text != said


@pytest.mark.parametrize(
    ("language", "span", "advice"),
    [
        ("es", "1,250", "thousands or decimals"),
        ("fr", "3.141", "thousands or decimals"),
        ("es", "900 123 456", "a telephone number"),
        ("es", "$280", "pesos or dollars"),
        ("fr", "10''12", "in words"),
        ("fr", "1/25 000", "in words"),
        ("tr", "1/2", "in words"),
        ("en", "10²", "in words"),
        ("pl", "3-go", "in words"),
    ],
)
def test_a_span_with_no_safe_reading_is_refused_by_name(language, span, advice):
    with pytest.raises(UserError, match=f"{re.escape(repr(span))} cannot be read.*{advice}"):
        Normalizer().normalize(f"a {span} b", language)
    assert in_training(f"a {span} b", language).text == f"a {span} b"


@pytest.mark.parametrize("language", ["EN", "English", "en_us"])
def test_the_language_may_be_spelled_in_any_way(language):
    assert Normalizer().normalize("5 kg", language) == "five kilograms"


def test_a_span_of_any_length_is_refused_in_few_words():
    with pytest.raises(UserError) as refusal:
        Normalizer().normalize("1," * 20_000 + "1", "en")
    assert len(str(refusal.value)) < 200
