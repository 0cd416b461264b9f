"""Spanish."""

from birads.density import Density
from ris_bridge.report.vocabulary import Vocabulary

_FAT = r"(gras[ao]s?|adipos[ao]s?|grasos[ao]s?|lipomatos[ao]s?)"
_GLAND = r"(fibro[- ]?gl\w+|glandular(es)?)"
_SCATTERED = r"(dispers[ao]s?|diseminad[ao]s?|esparcid[ao]s?|aislad[ao]s)"
_DENSE = r"dens[ao]s?"
_BREAST = r"(mamas?|senos?|mamari[ao]s?|parenquimas?|tejidos?|patron)"

VOCABULARY = Vocabulary(
    phrases={
        Density.A: (
            r"(totalmente|completamente|enteramente|predominantemente|mayoritariamente"
            r"|principalmente|fundamentalmente|mayormente|exclusivamente|predominio"
            rf"|(en su totalidad|por completo)) (de |por )?(tejido )?{_FAT}"
            rf"|{_FAT} (casi )?(en su (casi )?totalidad|por completo)"
        ),
        Density.B: (
            rf"{_GLAND} {_SCATTERED}|{_SCATTERED} de (densidad(es)?|tejido) {_GLAND}"
            rf"|(areas|zonas) (de densidad {_SCATTERED}|{_SCATTERED} de densidad)"
        ),
        Density.C: (
            rf"heterog[ei]n[ei]?amente {_DENSE}|densidad (mamaria )?heterogenea"
            rf"|{_DENSE},? (y |de (forma|manera) )?heterogene[ao]s?|heterogene[ao]s? y {_DENSE}"
        ),
        Density.D: rf"extremadamente {_DENSE}|densidad (mamaria )?extrema",
    },
    loose_phrases={
        Density.A: rf"(mamas?|patron( mamario)?) (son |es )?{_FAT}(?! y)"
        rf"|(involucion|sustitucion|reemplazo) {_FAT}(?! parcial)",
        Density.D: rf"(muy|sumamente) {_DENSE}(?!,? (y )?heterog)",
    },
    fourth_edition=r"densidades fibro[- ]?glandulares dispersas",
    topic=r"tipo de mama|"
    r"densidad|composicion|patron|parenquima|tejido|mamas?(?=,? (son |es )?(de )?(tipo|cat))",
    breast=_BREAST,
    kind=r"tipo|categoria|cat|grado|clase|clasificacion|patron",
    link=(
        r"anteriormente|previamente|antes|"
        r"es|son|de|del|la|las|el|en|mamas?|mamari[ao]|glandular|fibroglandular|parenquimatos[ao]"
        r"|tejido|segun|ambas|bilateral|global|clasificada|como|corresponde|actual(mente)?|ahora"
        r"|sigue|siendo|estable|corregida|correcta|debe|decir|ser|era|no|ya|derecha|izquierda"
        r"|al?(?= (tipo|categoria|patron|un|acr))|una?|con|visual|radiologica|mamografic[ao]"
    ),
    dense=rf"mamas (son )?{_DENSE}(?!,? (y |de |h))",
    not_dense=rf"(no (son |es )?|poco ){_DENSE}(?!,? (y |de |h))",
    lesion=r"formacion|tumoracion|adenopatias?|"
    r"masas?|nodulos?|opacidad|lesion(es)?|ganglios?|hilio|(m[ai]cro)?calcificacion(es)?"
    r"|quistes?|lipoma|hamartoma|asimetria|foco|islote|focal|imagen|cicatriz|higado|protesis",
    negation=r"dista\w*|lejos de|deja\w+ de|donde dice|"
    r"no|sin|ni|ningun[ao]?|nunca|ausencia|en (lugar|vez) de|descarta",
    naming=r"calific\w+|consider\w+|clasific\w+|hablar|describ\w+|alcanz\w+",
    denial=r"(ya )?no (se (observa|identifica|confirma|aprecia)n?|estan? presentes?)(?=[.;]|\s*$)"
    r"|ausente|no(?=[.;]|\s*$)",
    location=r"en|sobre|dentro|pese|a pesar|con|pero|sino|y|aunque|debido|por|dad[ao]",
    past=(
        r"describian|"
        r"hermana|madre|hija|pasado de|"
        r"previ[ao]s?|previamente|anterior(es|mente)?|antes|eran?|fue|fueron|mostraba|presentaban?"
        r"|describia|describio|informo|antecedentes?|ultim[ao]|pasad[ao]|inicialmente"
        r"|hace \w+ anos|(19|20)\d\d|(paso|cambio) de"
    ),
    past_tense=r"describian|"
    r"eran?|fue|fueron|mostraba|presentaban?|describia|describio|inform(o|ad[ao]s?)",
    change=r"(paso|pasado|cambio|cambiado) de .{1,50} al?",
    earlier_exam=r"anteriormente|antes|"
    r"previ[ao]s?|previamente|anterior(es)?|ultim[ao]|(19|20)\d\d|hace \w+ anos",
    present=(
        r"actual(mente|idad)?|ahora|hoy|siguen?|continuan?|persisten?|permanecen?|mantienen?"
        r"|sin cambios|estables?|nuevamente|de nuevo|son|se observan?"
    ),
    comparison=r"compar\w+|respecto|como|desde|sin cambios|estables?|similar(es)?|igual|relacion",
    history_heading=r"indicacion|antecedentes?|motivo( de \w+)?|datos clinicos"
    r"|(historia|informacion) clinica",
    hedge=r"posiblemente|probablemente|quizas?|tal vez|limitrofe|en el limite|dudos[ao]",
    boilerplate=(
        r"escala|voluntarias|participantes|"
        r"^ ?una mama|significa|"
        r"si(?= (?!bien)\w)|cuando|usted|sus? (mamas|senos|tejido|mamogra\w+)|mujeres|pacientes"
        r"|por ejemplo|categorias|en caso de|en general"
    ),
    letter=r"sabia( usted)? que|que es la densidad|nota informativa"
    r"|informacion general|cuatro (\w+ )?(grupos|niveles|categorias)|"
    r"su mamografia|"
    r"(estimada|querida) (paciente|senora|usuaria)"
    r"|(informacion|nota|aviso|carta) (para|a) (la |las )?pacientes?",
    software=r"programa|"
    r"software|programa informatico|automati\w+|algoritm\w+|volumetri\w+|ia"
    r"|inteligencia artificial",
    alternative=r"a|o|u|hasta",
    half_phrase=r"heterogene\w+|moderadamente",
    between=r"entre",
    left=r"izquierd[ao]|izq|mi",
    right=r"derech[ao]|der|dcha|md",
    correction=r"correccion|corrige|corregid[ao]|correct[ao]|rectific\w+|debe (decir|ser|leerse)"
    r"|reclasific\w+|fe de erratas",
    retraction=r"anula\w*|error|errone[ao]s?|erroneamente|incorrect[ao]s?"
    r"|no tener en cuenta|se retira",
    mammography=r"mamogra\w+|mastogra\w+|tomosintesis",
    other_modality=r"sonogra\w+|"
    r"ecotomogra\w+|"
    r"rmn?|resonancia|ecogra\w+|ultrasoni\w+|ultrasonogra\w+|ecoestructura"
    r"|ecotextura|tac|tc|gadolinio|realce",
    advice=r"recom\w+|sugier\w+|aconsej\w+|complement\w+|compar\w+|valorar|consider\w+|puede|si"
    r"|correlac\w+|previ[ao]|antecedentes?",
    function_words=r"el|las?|los|del?|una?|y|o|a|en|son|es|no|sin|ni|con|si|eran?|tipo|sus?|por",
)
