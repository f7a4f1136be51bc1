"""Words that say nothing of a subject. They tell a passage's language, and are left out of a query that has others."""

# ruff: noqa: RUF001

_WORDS = {
    "da": """af alle at blev da de dem den denne der det dette du efter eller en er et for fra han har hun hvad hvem
        hvilken hvis hvor hvordan hvorfor hvornår i ikke jeg kan med men mig min noget og også om op på sig skal som til
        ud var ved vi vil være""",
    "de": """aber alle als am an auch auf aus bei bin bis da damit dann das dass dem den denn der des die diese diesem
        diesen dieser dieses doch du durch ein eine einem einen einer eines er es für gibt habe haben hat ich ihr ihre
        im in ist kann kein keine können man mein meine meinem meinen meiner mich mir mit muss nach nicht noch nur ob
        oder sein seine sich sie sind so soll um und uns vom von vor wann war warum was welche welchem welchen welcher
        welches wenn wer werden wie wir wird wo wurde zu zum zur über""",
    "en": """a about after all also am an and any are as at be because been before being between both but by can could d
        did do does doing don during each for from had has have having he her here him his how i if in into is it its
        just ll m me more most must my no nor not of on only or other our re s same shall she should so some such t than
        that the their them then there these they this those through to too until ve very was we were what when where
        which while who whom whose why will with would you your""",
    "es": """a al algo como con cual cuando cuál cuáles cuándo cuánto cómo de del desde donde dónde el ella en entre era
        es esa ese eso esta este esto está están fue ha han hay la las le les lo los me mi mis muy más no nos o para
        pero por porque puede puedo que quien quién qué se ser si sin sobre son su sus también te tu un una uno y ya
        yo""",
    "fi": """ei että he hän ja jo joka jos jotka kanssa koska kuin kuinka kuka kun me miksi mikä milloin minun minä
        missä miten mitä mutta myös ne niin nyt ole olen oli olla on ovat se sekä sen sinä tai te tämä vain voi voin""",
    "fr": """a ai au aux avec c ce ces cet cette combien comme comment d dans de des dont du elle en est et il ils j je
        l la le les leur lui m ma mais me mes mon n ne nos notre nous on ont ou où par pas peut plus pour pourquoi puis
        qu quand que quel quelle quelles quels qui quoi s sa se ses si son sont sur t tu un une vos votre vous y à
        être""",
    "hu": """a aki amely ami az azt csak de egy el ez ezt ha hogy hogyan hol is kell ki lehet meg mert mi mikor milyen
        mint mit miért már még nem sem vagy van vannak volt én és""",
    "it": """a ai al alla alle anche che chi ci come con cosa da dal dalla degli dei del dell della delle di dove e ed
        gli ha hanno ho i il in io l la le lo ma mi mia mio nel nella non o per perché più posso può qual quale quali
        quando quanto questa questo se si sono su sua sul sulla suo un una uno è""",
    "nl": """aan al als ben bij dan dat de deze die dit door een en er haar heb hebben heeft het hij hoe ik in is je kan
        kunnen maar me met mijn moet naar niet nog of om ook op over te tot u uit uw van voor waar waarom wanneer was
        wat we welke wie wij worden wordt ze zich zijn zo""",
    "no": """alle at av ble da de dem den denne der det dette du eller en er et etter for fra han har hun hva hvem
        hvilken hvis hvor hvordan hvorfor i ikke jeg kan med meg men min noe når og også om opp på seg skal som til ut
        var ved vi vil være å""",
    "pl": """a aby ale być co czy dla dlaczego do gdzie i ich ja jak jaka jaki jakie jego jest jeśli już kiedy kto która
        które który lub ma mi mogę może mój na nie o od oraz po przez przy się są tak te tego ten to tym w z za że""",
    "pt": """a ao aos as com como da das de do dos e ela ele em entre essa esse esta este está eu foi há isso já mais
        mas me meu minha na nas no nos não o onde os ou para pela pelo pode por porque posso quais qual quando quanto
        que quem se sem ser seu sua são também tem um uma você à é""",
    "ro": """acest această al ale am ar are au ca care ce cine cu cum când că dacă dar de din este eu fi fost la mai meu
        nu o pe pentru pot prin sau se sunt să un unde în și""",
    "ru": """а без бы был была были было быть в во вы где да для до его если есть её же за и из или их к как какая какие
        какой когда кто ли мне могу может можно мой мы на не нет но о об он она они от по почему при с со так такое то
        только у уже чем что чтобы эта эти это этот я""",
    "sv": """alla att av blev de dem den denna det detta du där efter eller en ett från för han har hon hur i inte jag
        kan med men mig min när något och också om på sig ska som till upp ut vad var vara varför vem vi vid vilka
        vilken är""",
    "tr": """ama ben benim bir biz bu da daha de değil en gibi hangi her ile ise için kadar ki kim mi mu mı nasıl ne
        neden nedir nerede o olan olarak sen siz sonra var ve veya ya çok şu""",
}
STOP_WORDS = {language: frozenset(words.split()) for language, words in _WORDS.items()}
