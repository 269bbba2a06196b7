"""The phrase table of each supported language.

A marker is a phrase that may indicate a notice, and a cue is a nearby phrase that helps to interpret it. The default
subject is the tool or parameter that the text describes.

To support another language, define its `Language` and add it to `LANGUAGES`.
"""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Language:
    """The phrases of one language. Each `str` field is a comma-separated list of lowercase literals."""

    uses_spaces: bool = True
    """Whether spaces delimit every word, so that a phrase must match at word boundaries."""
    is_verb_final: bool = False
    """Whether the verb may follow its date or object, as in "am 1. Juni entfernt"."""

    # Markers. Every prose notice contains one.
    deprecated_markers: str
    """State that the subject is deprecated."""
    ending_markers: str
    """State that the subject is removed. They also describe data, so they need a subject, a date or a replacement."""
    legacy_markers: str = ""
    """State only that the subject is old, so they need a replacement."""

    # Words that may precede a marker in its clause. Any other word there implies an unrelated subject.
    demonstratives: str
    tool_nouns: str
    generic_nouns: str = ""
    """The `tool_nouns` that refer to a parameter in text about one: "This feature is deprecated"."""
    parameter_nouns: str
    server_nouns: str
    pronouns: str = ""
    age_adjectives: str = ""
    """Indicate that a noun probably refers to something other than the default subject, as in "the old API"."""
    stop_words: str
    """Filler words that are ignored when the subject of a clause is determined, such as "is" and "now"."""
    prepositions: str = ""
    """Prevent the next noun from being the subject: "Models listed by this tool are deprecated"."""

    # Words that may follow a marker.
    continuations: str = ""
    """Show that the preceding marker is a statement ("Deprecated since"), not an adjective ("Deprecated packages")."""
    determiners: str = ""
    """Start a direct object, so the marker describes the tool's action: "This tool shuts down a VM"."""
    confirmation_cues: str = ""
    """Confirm that an ambiguous marker is a notice."""
    conditional_cues: str = ""
    """Start a recommendation that is limited to one case: "For parcels, use ..."."""
    sequence_cues: str = ""
    """Identify a named tool as a workflow step rather than a replacement: "Then call ..."."""

    # Words that introduce a notice's replacement, removal date or removal version.
    replacement_prefixes: str
    """Precede the name of the replacement."""
    argument_prefixes: str = ""
    """Precede the name of a replacement parameter or value, but not that of a tool."""
    replacement_suffixes: str = ""
    """Follow the name of the replacement."""
    successor_cues: str = ""
    """State that the default subject is itself the replacement."""
    removal_cues: str = ""
    """Associate the nearest date or version with the removal, as `ending_markers` do."""
    non_removal_cues: str = ""
    """Associate the nearest date or version with another event, such as the deprecation."""
    month_names: str = ""
    """Twelve entries. Slashes separate the variants of one month."""


ENGLISH = Language(
    deprecated_markers="""deprecated, obsolete, obsoleted, depricated, deprecation notice, deprecation warning,
        pending removal, pending deprecation, soft-deprecated""",
    ending_markers="""removed, removal, retired, retiring, deprecating, removing, discontinuing, phasing out,
        went away, discontinued, decommissioned, sunsetted, sunsetting, sunset:, sunset date, be sunset,
        being sunset, been sunset, shut down, shuts down, shutting down, phased out, going away, goes away, go away,
        stop working, stops working, no longer supported, no longer maintained, no longer available,
        no longer exists, no longer be supported, no longer be available, no longer useful, no longer recommended,
        no longer used, end of life, end-of-life, renamed, now called, now named, superseded, superceded,
        replaced by, replaced with, merged into, for deprecation, withdrawn, be turned off, be switched off, eol,
        support ends, end of support, deprecation:""",
    legacy_markers="""legacy, sunset, outdated, depreciated, old name, former name, old version, older version,
        moved to, discouraged, backward compatibility, backwards compatibility, deprecation""",
    demonstratives="this",
    tool_nouns="""tool, tools, function, endpoint, method, command, api, operation, action, prompt, resource,
        template, version, alias, name, variant, call, wrapper, feature, functionality, helper, route""",
    generic_nouns="feature, functionality, alias, name, variant",
    parameter_nouns="""parameter, parameters, param, params, argument, arguments, arg, field, option, property, flag,
        value""",
    server_nouns="server, mcp server, package, connector, integration",
    pronouns="it",
    age_adjectives="old, older, former, previous, original, legacy",
    stop_words="""is, are, was, were, has, have, been, being, be, will, would, may, shall, to, now, soon, also,
        already, currently, officially, formally, hereby, considered, marked, as, of, since, on, from, in, effective,
        a, an, the, and, but, which, that, note, notice, warning, warn, important, attention, caution, error, please,
        heads up, scheduled, slated, planned, due, set, going, pending, for, kept, retained, only, entire, whole,
        mcp, soft, fully, permanently, reached, reaches, reach, its, optional, however, use, usage, using, passing,
        calling, one, we, re, nb, fyi, just, still, effectively, about, expected""",
    determiners="a, an, the, all, any, every, your",
    prepositions="by, in, of, from, with, on, through, via, that, why",
    continuations="""and, for, at, until, per, starting, effective, upstream, here, since, as of, in, on, from,
        after, by, to, with, use, please, prefer, see, call, will, do not, alias, synonym, but, because, soon, now,
        for removal, tool, endpoint, parameter, param, field, name, wrapper, shim, version, planned, scheduled,
        before""",
    confirmation_cues="""do not use, don't use, do not call, compatibility, will be removed, future release,
        future version, later release, next release, next major, upcoming release, no longer, ignored, no effect,
        going away""",
    sequence_cues="then, afterwards, after this, after that, after calling, first, beforehand, followed by, next step",
    conditional_cues="if, when, unless, for, to, whether, once",
    replacement_prefixes="""use, using, prefer, call, try, see, in favor of, in favour of, migrate to, switch to,
        move to, move over to, switch over to, go through, moved to, upgrade to, update to, change to, transition to,
        migrate, replaced by, replaced with, replace with, superseded by, superceded by, succeeded by, obsoleted by,
        renamed to, renamed, renamed as, now called, now named, merged into, folded into, consolidated into,
        alias for, alias of, alias to, name for, name of, synonym for, synonym of, wrapper for, wrapper around,
        redirects to, forwards to, delegates to, maps to, same as, replacement, replacement is, successor,
        successor is, alternative, →, ->, =>""",
    argument_prefixes="pass, set, send, provide, specify, supply",
    replacement_suffixes="""instead, replaces it, replaces this, takes over, supersedes it, is the replacement,
        is preferred""",
    successor_cues="""replaces, replacing, supersedes, successor, replacement for, takes over, takes the place,
        in place of, instead of, use this""",
    removal_cues="""remove, retire, delete, drop, discontinue, disable, sunset, sunsets, until, till, through,
        deadline, eol, shutdown, retirement, retires, expires, ends, stop, stops, disappear, disabled, deleted,
        dropped, disappears, gone, cease, ceases, last day, unavailable, offline, will fail, migrate by, cutoff,
        pending removal""",
    non_removal_cues="""since, added, introduced, released, announced, updated, renamed, superseded, replaced by,
        replaced with, such as, example""",
    month_names="""january/jan, february/feb, march/mar, april/apr, may, june/jun, july/jul, august/aug,
        september/sept/sep, october/oct, november/nov, december/dec""",
)

CHINESE = Language(
    uses_spaces=False,
    is_verb_final=True,
    deprecated_markers="""弃用, 废弃, 已过时, 已作废, 不推荐, 不推荐使用, 不再推荐, 不再推荐使用, 不再建议使用,
        建议不继续使用, 棄用, 廢棄, 已過時""",
    ending_markers="""下线, 移除, 停用, 停止服务, 停止维护, 停止支持, 停止使用, 不再维护, 不再支持, 不再使用,
        不再提供, 不建议使用, 淘汰, 废止, 下架, 更名, 改名, 重命名为, 取代, 下線, 停止服務, 不再維護, 不再支援""",
    legacy_markers="旧版, 旧接口, 遗留, 舊版, 替代",
    demonstratives="本, 此, 该, 这个, 当前, 該, 這個",
    tool_nouns="工具, 接口, 方法, 函数, 功能, 命令, 版本, 提示词, 资源, 介面, 函式",
    generic_nouns="功能",
    parameter_nouns="参数, 字段, 选项, 取值, 值, 类型, 參數, 欄位",
    server_nouns="服务器, 服务, 伺服器",
    age_adjectives="旧, 旧版, 原, 老",
    stop_words="""已, 已经, 待, 将, 将要, 将会, 即将, 会, 于, 在, 自, 从, 起, 被, 由, 现, 目前, 正式, 计划, 预计,
        标记为, 注意, 警告, 提示, 重要, 的, 和, 与, 及, 并, 后, 中, 后续, 未来, 下个, 下一, 可选, 已經, 將, 即將, 於,
        從, 計劃, 預計""",
    continuations="""请, 改用, 使用, 建议, 勿, 不要, 将, 并, 且, 为, 了, 仅, 接口, 工具, 参数, 字段, 通知, 警告,
        时间, 日期, 請""",
    confirmation_cues="""勿用, 勿调用, 请勿, 不要使用, 兼容, 后续版本, 未来版本, 下个版本, 即将下线, 即将移除,
        即将弃用, 即将废弃, 忽略, 相容""",
    sequence_cues="然后, 之后, 随后, 接着, 先调用",
    conditional_cues="如果, 若, 如需, 是否",
    replacement_prefixes="""走, 推荐, 使用, 改用, 请用, 换用, 用, 调用, 改为, 改成, 迁移到, 迁移至, 切换到, 切换至,
        升级到, 升级至, 转用, 更名为, 改名为, 重命名为, 合并到, 合并至, 并入, 被, 由, 参见, 替代工具, 替代方案, 替代,
        請用, 遷移到, 遷移至, 改為""",
    argument_prefixes="改传, 传入, 请传, 设置",
    replacement_suffixes="替代, 代替, 取代, 的别名",
    successor_cues="取代, 替代, 代替, 本工具, 此工具",
    removal_cues="""删除, 停止, 关闭, 失效, 终止, 截止, 不可用, 保留至, 保留到, 支持至, 前迁移, 前完成, 前切换, 刪除,
        關閉""",
    non_removal_cues="更名, 改名, 取代, 发布, 上线",
)

JAPANESE = Language(
    uses_spaces=False,
    is_verb_final=True,
    deprecated_markers="非推奨, 廃止予定, 廃止済み",
    ending_markers="廃止, 削除予定, 削除され, 提供終了, 提供を終了, サポート終了, 置き換えられ, 推奨されません",
    legacy_markers="旧版, レガシー",
    demonstratives="この, 本, 当",
    tool_nouns="ツール, 関数, 機能, エンドポイント, メソッド, バージョン",
    parameter_nouns="パラメータ, パラメーター, 引数, フィールド, オプション",
    server_nouns="サーバー, サーバ",
    stop_words="""は, が, に, で, を, の, と, より, から, もって, 以降, 現在, 今後, 将来, まもなく, すでに, 既に,
        注意, 警告""",
    continuations="です, でした, と, にな, され, ます, まし, し, 予定, のため, の予定, で, 済み",
    confirmation_cues="使用しないで, 使わないで, 互換, 今後のバージョン, 将来のバージョン",
    replacement_prefixes="代わりに, かわりに, 今後は, 後継は, 後継, 移行先",
    replacement_suffixes="を使, をご利用, を利用, をお使い, をご使用, に移行, へ移行, に置き換, を指定, を推奨",
    removal_cues="削除, 終了, 停止, まで, 廃止予定",
)

KOREAN = Language(
    uses_spaces=False,  # Particles and suffixes attach to the word without a space.
    is_verb_final=True,
    deprecated_markers="""사용 중단, 사용이 중단, 지원 중단, 지원이 중단, 더 이상 사용되지 않, 폐기 예정, 폐기됨,
        폐기되었""",
    ending_markers="""제거될, 제거 예정, 제거됩, 삭제될, 삭제 예정, 지원 종료, 지원이 종료, 더 이상 지원되지 않,
        대체되었, 폐지""",
    legacy_markers="레거시, 구버전",
    demonstratives="이, 본, 해당",
    tool_nouns="도구, 툴, 함수, 기능, 버전",
    parameter_nouns="매개변수, 파라미터, 인자, 필드, 옵션",
    server_nouns="서버",
    stop_words="은, 는, 가, 에, 로, 으로, 부터, 곧, 현재, 향후, 주의, 경고",
    continuations="됨, 되었, 됩니다, 될, 니다, 습니다, 입니다, 예정, 음, 으며, 으므로",
    confirmation_cues="사용하지 마, 호환",
    replacement_prefixes="대신",
    replacement_suffixes="""를 사용, 을 사용, 를 이용, 을 이용, 사용, 로 대체, 으로 대체, 로 이전, 로 전환,
        으로 전환, 를 대신""",
    removal_cues="제거, 삭제, 종료, 까지, 폐기 예정",
)

GERMAN = Language(
    is_verb_final=True,
    deprecated_markers="veraltet, abgekündigt, obsolet",
    ending_markers="""entfernt, eingestellt, abgeschaltet, entfällt, ersetzt, abgelöst, umbenannt,
        nicht mehr unterstützt""",
    legacy_markers="veraltete, veralteter, veraltetes",
    demonstratives="dieses, diese, dieser",
    tool_nouns="werkzeug, funktion, methode, endpunkt, schnittstelle, befehl",
    parameter_nouns="feld, wert",
    server_nouns="mcp-server",
    stop_words="""ist, wird, wurde, gilt, als, am, ab, zum, seit, dem, der, die, das, durch, bald, jetzt, hinweis,
        achtung""",
    continuations="seit, ab, bitte, und wird, zugunsten, durch",
    confirmation_cues="nicht mehr verwenden, nicht verwenden, kompatibilität, künftigen version",
    conditional_cues="für, wenn, falls, ob",
    replacement_prefixes="""stattdessen, verwende, verwenden sie, nutze, nutzen sie, benutze, benutzen sie, durch,
        zugunsten von, nachfolger, nachfolger ist, wechseln sie zu, umbenannt in, alias für""",
    replacement_suffixes="verwenden, nutzen, benutzen, umsteigen, wechseln",
    removal_cues="entfernung, abschaltung, gelöscht, bis",
    non_removal_cues="seit, ersetzt, umbenannt",
    month_names="januar/jänner, februar, märz, april, mai, juni, juli, august, september, oktober, november, dezember",
)

FRENCH = Language(
    deprecated_markers="obsolète, déprécié, dépréciée",
    ending_markers="supprimé, supprimée, retiré, retirée, remplacé par, remplacée par, renommé, renommée, abandonné",
    legacy_markers="déconseillé, déconseillée, ancienne version",
    demonstratives="ce, cet, cette",
    tool_nouns="outil, fonction, méthode, commande",
    parameter_nouns="paramètre, champ, valeur",
    server_nouns="serveur",
    stop_words="est, sera, été, désormais, maintenant, bientôt, le, la, l', depuis, remarque, avertissement",
    continuations="depuis, au profit, et sera, utilisez, veuillez, le, en, dans, à partir",
    confirmation_cues="ne plus utiliser, ne pas utiliser, compatibilité, prochaine version",
    conditional_cues="pour, si, lorsque",
    replacement_prefixes="""utilisez, utiliser, utilise, préférez, préférer, remplacé par, remplacée par,
        au profit de, migrez vers, migrer vers, passez à, renommé en, alias de""",
    replacement_suffixes="à la place",
    removal_cues="suppression, retrait, arrêt, désactivé, disparaîtra, cessera, fin de vie, jusqu'au, avant le",
    non_removal_cues="depuis, remplacé par, remplacée par",
    month_names="janvier, février, mars, avril, mai, juin, juillet, août, septembre, octobre, novembre, décembre",
)

SPANISH = Language(
    deprecated_markers="obsoleto, obsoleta, en desuso, deprecado, deprecada",
    ending_markers="""eliminará, retirará, se retira, retirado, retirada, eliminado, eliminada, descontinuado,
        descontinuada, reemplazado por, reemplazada por, sustituido por, sustituida por, dejará de funcionar""",
    legacy_markers="heredado, heredada, versión antigua",
    demonstratives="este, esta",
    tool_nouns="herramienta, función, método, comando",
    parameter_nouns="parámetro, campo, argumento, opción, valor",
    server_nouns="servidor",
    stop_words="es, está, se, será, ha, sido, quedado, queda, fue, ahora, ya, el, la, desde, nota, aviso, advertencia",
    continuations="desde, y se, y será, usa, utiliza, utilice, en favor, a favor, el, en, a partir",
    confirmation_cues="no usar, no utilizar, compatibilidad, próxima versión, futura versión",
    conditional_cues="para, si, cuando",
    replacement_prefixes="""preferir, prefiere, prefiera, usa, usar, utiliza, utilice, utilizar, reemplazado por,
        reemplazada por, sustituido por, sustituida por, en favor de, a favor de, migra a, migre a, migrar a,
        cambia a, alias de""",
    replacement_suffixes="en su lugar",
    removal_cues="elimina, eliminación, retiro, desactivará, dejará, hasta, antes del",
    non_removal_cues="desde, reemplazado por, reemplazada por",
    month_names="enero, febrero, marzo, abril, mayo, junio, julio, agosto, septiembre, octubre, noviembre, diciembre",
)

PORTUGUESE = Language(
    deprecated_markers="obsoleto, obsoleta, descontinuado, descontinuada, depreciado, depreciada, preterido, preterida",
    ending_markers="""removido, removida, desativado, desativada, substituído por, substituída por,
        deixará de funcionar, será descontinuado, será descontinuada""",
    legacy_markers="legado, legada, versão antiga",
    demonstratives="este, esta, esse, essa",
    tool_nouns="ferramenta, função, método, comando",
    parameter_nouns="parâmetro, campo, argumento, opção, valor",
    server_nouns="servidor",
    stop_words="é, está, foi, será, agora, já, o, em, desde, nota, aviso, atenção",
    continuations="desde, e será, utilize, em favor, em, na, a partir",
    confirmation_cues="não usar, não use, não utilize, compatibilidade, próxima versão, versão futura",
    conditional_cues="para, quando",
    replacement_prefixes="""usar, utilize, utilizar, prefira, substituído por, substituída por, em favor de,
        migre para, migrar para""",
    replacement_suffixes="em vez, no lugar, em seu lugar",
    removal_cues="remoção, desativação, encerrado, encerrada, desligado, desligada, deixará, sai do ar, até",
    non_removal_cues="desde, substituído por, substituída por",
    month_names="janeiro, fevereiro, março, abril, maio, junho, julho, agosto, setembro, outubro, novembro, dezembro",
)

RUSSIAN = Language(
    deprecated_markers="устарел, устарела, устарело, устаревший, устаревшая, устаревшее, устаревшим",
    ending_markers="""удалён, удален, удалена, удалено, отключён, отключен, отключена, заменён, заменен, заменена,
        переименован, больше не поддерживается, выведен из эксплуатации""",
    legacy_markers="старая версия",
    demonstratives="этот, эта, это, данный, данная",
    tool_nouns="инструмент, метод, функция, команда, версия",
    parameter_nouns="параметр, поле, аргумент, значение",
    server_nouns="сервер",
    stop_words="""будет, был, была, является, считается, объявлен, теперь, скоро, с, внимание, примечание,
        предупреждение""",
    continuations="с, и будет, используйте, на, в, инструмент, метод, параметр",
    confirmation_cues="не используйте, не использовать, совместимости, следующей версии",
    conditional_cues="для, если, когда",
    replacement_prefixes="""используйте, используй, использовать, вместо него, вместо неё, перейдите на,
        переходите на, заменён на, заменен на, заменена на, замена, в пользу, переименован в""",
    removal_cues="удаление, отключение, перестанет, прекратит, до",
    non_removal_cues="заменён, заменен, заменена",
    month_names="""январь/января/январе, февраль/февраля/феврале, март/марта/марте, апрель/апреля/апреле,
        май/мая/мае, июнь/июня/июне, июль/июля/июле, август/августа/августе, сентябрь/сентября/сентябре,
        октябрь/октября/октябре, ноябрь/ноября/ноябре, декабрь/декабря/декабре""",
)

LANGUAGES = (ENGLISH, CHINESE, JAPANESE, KOREAN, GERMAN, FRENCH, SPANISH, PORTUGUESE, RUSSIAN)


def iter_phrases(language: Language, *field_names: str) -> Iterator[str]:
    """Yield the phrases in the given fields of `language`, with whitespace normalized."""
    for field_name in field_names:
        for phrase in getattr(language, field_name).split(","):
            if words := phrase.split():
                yield " ".join(words)
