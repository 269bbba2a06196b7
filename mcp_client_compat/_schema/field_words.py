"""Words that are common in field names. A key that has only these words is stored by name."""

FIELD_WORDS_TEXT = """
    about abs abstract accepted access accessed account accuracy acl action active activity actor actual adapter add
    added addition additional address adjusted admin affected after age agent aggregate ahead alarm album alert
    algorithm alias alive all allocated allow allowed already alt alternative altitude amount analysis analytics
    ancestor anchor and angle annotation annual answer any api app appended application applied approval approved arch
    architecture archive archived area arg argument arn array arrival article artifact artist as ask asset assigned
    assignee assignment association at atime attachment attempt attendee attr attribute audience audio audit auth
    authenticated authentication author authorization auto automatic availability available avatar average avg back
    background backlog backup badge balance bandwidth banner bar barcode base baseline basic batch baz bcc been before
    begin behind best bid billing bin binary binding bio birth birthday birthtime bit blob block blocked board body book
    booking bookmark bool boolean border bot bottom bound boundary box branch brand breakdown brief browser bucket
    budget buffer bug build bundle business busy button buy by byte cache cached calendar call callback caller campaign
    can canceled cancelled candidate canonical cap capability capacity caption card carrier cart case cash catalog
    catalogue category cause cc cell celsius cent center certificate chain change changed changelog channel char
    character charge charset chart chat check checked checkout checksum child children choice chunk circuit citation
    city claim class classification clean click client clone close closed cloud cluster code col collaborator collection
    color colour column command comment commit company comparison compatibility complete completed completion component
    compressed compression computed concurrency condition confidence config configured confirmation confirmed conflict
    connected connection constraint consumed consumer contact container content context continuation contract
    contribution contributor control conversation conversion converted cookie coordinate copied copy copyright core
    correct correlation cost count counter country county coupon course cover coverage cpu create created creation
    creator credential credit criteria cron csv ctime currency current cursor custom customer cycle daily dashboard data
    database dataset date datetime day dead deadline debit debug decimal decision declined default definition degree
    delay delete deleted deletion delivered delivery delta density department departure dependency deployed deployment
    deprecated deprecation depth desc description descriptor design desired destination detail detected detection
    developer device diff difference difficulty digest digit dimension direction directory dirty disabled discount
    discussion disk display distance distinct distribution dns doc document documentation domain done down download
    draft driver dropped dry dst dtype due duplicate duration earliest echo edge edited edition editor effect effective
    effort elapsed element elevation eligible email embedding employee empty enable enabled encoding encrypted end ended
    endpoint engine entity entry enum env envelope environment epic epoch equity error estimate estimated eta etag eval
    evaluation event evidence exact example exceeded exception excerpt exchange exclude excluded executed execution
    exist existed existing exit expected expense experience expiration expire expired expiry explanation export exported
    exposure expression ext extended extension external extra extracted facet fact factor fahrenheit failed failure
    fallback false family favorite feature featured fee feed feedback fetched field file filename fill filled filter
    filtered final finding fingerprint finish finished first fixed flag flight float flow follower following font foo
    footer for force forecast foreign fork form format formatted formula forward found fraction fragment frame framework
    free frequency from front full function gain gateway gb gender general generated generation generic genre geo
    geometry given global goal good grade grant granted graph greeting grid gross group growth guest guid had handle
    handler has hash have head header heading headline health healthy heap height hello help hex hidden high highlight
    hint historical history hit holder holding home homepage hook host hostname hotel hour hourly href html http https
    humidity icon id identity idle ignored image impact import importance imported impression in inactive inbox incident
    include included income incoming incomplete increment index indexed indicator industry info information ingredient
    initial inline inner input inserted insertion insight installation installed instance instruction integer
    integration intent interaction interest interface internal interval invalid inventory invitation invoice ip is isbn
    iso issue item iteration jitter job join joined joke journal json kb keep key keyword kg kind km knowledge known
    label lang language large last lat late latency latest latitude launch layer layout lead leader leaf left legacy
    legal len length lesson level library licence license lifetime like limit line link linked list listed listing
    literal live lng load loaded local locale location lock locked log logged login logo lon long longitude lookup loop
    loss low lower machine mail main maintainer major managed manager manifest manual manufacturer map mapping margin
    markdown marker market mask match matched material matrix maximum mb mean measure measurement media median medium
    meeting mem member membership memory mention menu merchant merge mergeable merged message meta metadata method
    metric middle migration milestone millisecond mime minimum minor minute miss missing mobile mode model modification
    modified module money monitor month monthly more most mount moved movie ms mtime multiple must name namespace nano
    native need needed negative nested net network new newest next nickname no node non none normal normalized not note
    notice notification now null nullable number numeric object observation observed occurred occurrence of off offer
    offline offset ok old oldest on online only open opened operation operator option optional or order org orientation
    origin original os other out outcome outer outgoing output overall overdue override overview owner ownership package
    page pagination paging paid pair panel paper paragraph param parameter parent parsed part partial participant
    partition partner pass passed password past patch path pattern paused pay payload payment pct pdf peak pending
    people per percent percentage percentile performance performed period permalink permission person phase phone photo
    picture pid piece pin pinned pipeline pixel pk place plain plan planned platform player playlist plugin pod point
    policy polygon pong pool popularity population port portfolio position positive possible post postal postcode posted
    power precipitation precision predicted prediction preference preferred prefix premium presence present pressure
    prev preview previous price pricing primary principal prior priority private probability problem process processed
    processing product production profile profit program progress project promotion prompt property protected protocol
    provider province proxy public publication published publisher pull purchase purpose push pushed qty qualified
    quality quantity quarter query question queue queued quota quote radius rain range rank ranking rate rating ratio
    rationale raw reach reachable reaction readable reader reading readme readonly ready real reason reasoning receipt
    received recent recipe recommendation recommended record recorded recurrence recurring recursive redirect ref
    reference referrer refresh refund regex region registered registration registry regular rejected related relation
    relationship relative release released relevance remaining remark reminder remote removed renamed repeat replaced
    replacement replica reply repo report reported reporter reputation request requested requester required requirement
    reservation reserved reset resolution resolved resource respond response rest restart restored restricted
    restriction result resume retention retrieved retry return returned revenue review reviewer revision right risk role
    rollback room root rotation round route routing row rule run runner running runtime safe safety salary sale same
    sample saved scale scan scanned scenario schedule scheduled schema scheme scope score screen screenshot script sdk
    searched season seat sec second secondary section sector secure security seed seen segment selected selection
    selector self sell seller send sender sensor sent sentence sentiment separator sequence serial series server service
    session setting severity sha shape share shared sheet shell shift ship shipment shipped shipping short should side
    signal signature signed similar similarity simple since single site size skill skip skipped sku slide slot slug
    small snapshot snippet social software sold solution song sort sorted source space span spec speed spent split
    sprint sql src ssh ssl stack stage staged standard standing star start started stat state statement static statistic
    status stderr stdout step stock stop stopped storage store stored story strategy stream street strength strict
    string structure structured student style sub subject submission submitted subscriber subscription subtitle subtotal
    subtype succeeded success successful suffix suggested suggestion suite sum summary sunrise sunset supplier support
    supported surname suspended switch symbol sync synced syntax system tab table tag taken target task tax team
    technical temp temperature template tenant term terminal terminated test text theme thought thread threshold
    throughput thumbnail tick ticker ticket tier time timeline timeout timestamp timezone timing tip title tls to todo
    token took tool top topic total trace track tracked tracking trade traffic training transaction transcript transfer
    transition translation transport tree trend trial trigger trip true truncated ts ttl turn two type typed tz uid
    unassigned unchanged uncommitted unique unit unix unknown unread unstaged until untracked up upcoming update updated
    upload uploaded upper upstream uptime urgency uri url usage use used user username utc utilization uuid val valid
    validated validation validity value variable variance variant variation vector vehicle velocity vendor venue verdict
    verification verified version via video view viewer violation visibility visible visit visitor voice volume vote
    vulnerability wait waiting wallet warning was watch watcher way weather web webhook website week weekday weekly
    weight when where widget width wind window with without word work workbook worker workflow working workspace wrapper
    writable write written xml yaml year yearly yield zip zone zoom
"""
