"""German. An umlaut and its spelling with e both become the bare vowel."""

from birads.density import Density
from ris_bridge.report.vocabulary import Vocabulary

_E = r"(e[mnrs]?)?"
_BREAST = r"\w{0,14}(brust|bruste|mamma|gewebes?|parenchyms?|drusenkorpers?)"
_FAT = r"(fett(ig|reich|haltig|transparent|gewebig|aquivalent)|lipomatos|involut\w{2,6})"
_GLAND = r"(fibro-?glandular\w{0,2}|drusen\w{0,14}|parenchym\w{0,14})"

VOCABULARY = Vocabulary(
    phrases={
        Density.A: (
            r"(vollstandig|komplett|ausschliesslich|uberwiegend|vorwiegend|weitgehend|ganzlich"
            rf"|uberwiegend|grosstenteils|fast nur|nahezu nur){_E} "
            rf"({_FAT}{_E}|(aus )?fett(gewebe)?(?! mit)|\w{{0,10}}involution)|fetttransparent{_E}"
        ),
        Density.B: (
            rf"(verstreut|vereinzelt|eingestreut|zerstreut|verteilt){_E} "
            rf"((areale|bereiche|inseln|anteile)n? (mit |von )?)?{_GLAND}"
            r"|fibro-?glandular\w{0,2} (strukturen|verdichtungen|durchsetzt\w{0,2})"
        ),
        Density.C: rf"(inhomogen|hete?rogen){_E}[ ,-]{{1,2}}(rontgen)?dicht{_E}",
        Density.D: rf"(extrem|ausserst){_E} (rontgen)?dicht{_E}|extrem hohe[rn]? \w{{0,14}}dichte",
    },
    loose_phrases={
        Density.A: r"((ausgepragt|fortgeschritten|fettig|lipomatos)er? |(?<![enr] )(?<!teil-))"
        r"(fett(gewebs)?)?involution|involutions(mamma|brust|bruste)"
        rf"|(lipomatos|fettreich){_E} {_BREAST}",
        Density.D: rf"sehr dicht{_E}",
    },
    fourth_edition=r"fetttransparent\w*|fibro-?glandulare strukturen|inhomogen\w* dicht\w*",
    topic=(
        r"(brust|drusen|parenchym|gewebe?s?|rontgen|drusenkorper|drusengewebs|brustdrusen"
        r"|mamma|brustgewebs)?-?dichte(grad|typ|kategorie|klasse|stufe|index|klassifikation"
        r"|einstufung)?|(parenchym|gewebe?s?|drusen|drusenkorper)(typ|muster|zusammensetzung)"
        r"|(brust)?zusammensetzung|drusenkorper|drusenparenchym|drusengewebe"
    ),
    breast=_BREAST,
    kind=r"typ|kategorie|kat|grad|klasse|stufe|klassifikation",
    link=(
        r"ist|sind|der|des|die|vom|nach|gemass|gem|entspricht|entsprechend|einem|einer|brust"
        r"|bruste|mamma|beidseits|beidseitig|beiderseits|bds|beider|parenchyms?|drusen\w+"
        r"|unverandert|weiterhin|aktuell"
        r"|jetzt|nun|heute|insgesamt|visuell|korrigiert|auf|zu|lautet|richtig|korrekt|wird|war"
        r"|nicht|mehr|links|rechts|li|re|betragt|mit|als|damals|zuvor"
    ),
    dense=rf"(?<!wenig )(?<!ig )(?<!gering )(?<!mittel )dichte[rs]? {_BREAST}",
    not_dense=r"nicht dicht",
    lesion=(
        r"tumor|formation|"
        r"\w{0,10}(herd|herde|herdbefund|knoten|lasion|verschattung|raumforderung|kalk|zyste"
        r"|verkalkung(en)?)|lipom|hamartom|hilus|asymmetrie|fokal\w*|umschrieben\w*|narbe|leber"
        r"|implantat\w*"
    ),
    negation=r"keineswegs|kaum|"
    r"kein\w{0,2}|nicht|weder|noch(?= \w+ dicht)|ohne|statt|anstatt|anstelle|nie",
    naming=r"bezeichn\w+|einstuf\w+|eingestuft|einzustufen|sprechen|erreich\w+|werten",
    denial=r"(liegt|liegen|besteht|bestehen|trifft|findet sich|ist|sind) (\w+ ){0,5}nicht (mehr )?"
    r"(vor|zu|vorhanden|gegeben|nachweisbar|erkennbar)|(besteht|bestehen) (\w+ ){0,2}nicht"
    r"|nicht (mehr )?(nachweisbar|vorhanden|zutreffend)|nein",
    location=r"bei|beim|in|im|innerhalb|trotz|aufgrund|wegen|infolge|durch|mit|und|aber|sondern"
    r"|jedoch|vor|des",
    past=(
        r"schwester|mutter|tochter|"
        r"vor(aufnahme|untersuchung|befund|mammogra\w{3,5}|jahr|bericht)\w{0,6}|vu|zuvor|vormals"
        r"|damal\w+|fruher\w*|ehemals|vorher\w*|vorbeschrieben\w*|anamnes\w+|war|waren|bestand"
        r"|zeigte|zeigten|letzte\w?|zuletzt|ursprunglich|seinerzeit|auswartig\w*|(19|20)\d\d"
        r"|bisher|von(?= acr)"
    ),
    past_tense=r"war|waren|bestand|zeigten?|damals|beschrieben|noch",
    change=r"von .{1,50} (auf|zu)",
    earlier_exam=r"zuvor|vormals|"
    r"vor(aufnahme|untersuchung|befund|mammogra\w{3,5}|jahr)\w{0,2}|damals|fruher"
    r"|letzte\w?|(19|20)\d\d",
    present=(
        r"jetzt|nun|nunmehr|aktuell\w*|heute|heutig\w+|weiterhin|unverandert\w*|erneut|wiederum"
        r"|nach wie vor|konstant\w*|inzwischen|mittlerweile|(zeigt|zeigen|findet) sich|sind"
    ),
    comparison=r"vergleich\w*|verglichen|gegenuber|wie|seit|unverandert\w*|konstant\w*|idem"
    r"|\w{0,6}anderung|\w{0,6}konstanz|analog|entsprechend|auch",
    history_heading=r"anamnese|(rechtfertigende )?indikation|klinik|fragestellung"
    r"|klinische angaben",
    hedge=r"moglicherweise|fraglich\w*|eventuell|evtl|vermutlich|wahrscheinlich|grenzwertig\w*"
    r"|grenzbereich|ubergang",
    boilerplate=(
        r"\w*hinweis(?=:)|aufgeklart|\w*kassen|kosten|"
        r"skala|teilnehmerinnen|"
        r"bedeutet|"
        r"wenn|falls|sofern|ob(?= \w)|frauen|jede \w+ frau|patientinnen"
        r"|ihre?[mnrs]?(?! patientin)|ihnen|z\. ?b|entweder"
        r"|kategorien|man|generell|allgemein\w*|grundsatzlich"
    ),
    letter=r"gut zu wissen|wussten sie|was (ist|bedeutet)|allgemeiner? (hinweis"
    r"|information)|vier (\w+ )?(stufen|gruppen|kategorien)|"
    r"ihrer? mammogra\w+|"
    r"(geehrte|liebe) patientin|patient(en|innen)-?(information|hinweis|brief)\w*"
    r"|(hinweis|information)\w* (fur|an) (die |unsere )?patientin\w*",
    software=r"\w{0,12}software\w*|automati\w+|algorithm\w+|computer\w+|volumetri\w+|ki",
    alternative=r"bis|oder|bzw\.?|ubergang zu",
    half_phrase=r"(in)?homogen\w*|heterogen\w*|massig\w*|mittel\w*",
    between=r"zwischen",
    left=r"l|"
    r"links|linke[mnrs]?|linksseitig\w*|li",
    right=r"r|"
    r"rechts|rechte[mnrs]?|rechtsseitig\w*|re",
    correction=r"korrektur|korrigiert\w*|korrekt|richtig\w*|berichtig\w+|revidiert",
    retraction=r"\w*fehler|"
    r"falsch\w*|irrtum\w*|versehentlich\w*|gestrichen|fehlerhaft\w*|ungultig"
    r"|widerruf\w*|zuruckge(zogen|nommen)",
    mammography=r"\w{0,12}mammogra\w+|tomosynthese|mlo|mx",
    other_modality=r"mrt|mrm|mr(-mammogra\w+)?|\w{0,6}kernspin\w*|magnetresonanz\w*"
    r"|\w{0,6}sonogra\w+|\w{0,6}ultraschall\w*|ct|echotextur|hintergrund(anreicherung|enhancement)",
    advice=r"empf\w+|erganz\w+|erwag\w+|vergleich\w*|zusatzlich\w*|ggf|sinnvoll|kann|siehe"
    r"|anamnese|vorbefund",
    function_words=r"de[mnrs]|die|das|ein\w{0,2}|kein\w{0,2}|nicht|und|oder|bis|mit|bei"
    r"|in|im|zu[mr]?"
    r"|vo[mn]|ist|sind|war|als|ohne|acr",
    capital_nouns=True,
    silent_letters=r"(?<=[aou])(?<![aeq]u)e(?!ll)",
)
