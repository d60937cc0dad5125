//! What a column holds, by its name.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub fn nanos(self) -> f64 {
        match self {
            Self::Days => 86_400e9,
            Self::Seconds => 1e9,
            Self::Millis => 1e6,
            Self::Micros => 1e3,
            Self::Nanos => 1.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Time,
    Date,
    End,
    Requests,
    Input,
    CacheRead,
    CacheWrite,
    Cached,
    Conversation,
    Blocks,
    Output,
    Dispatch,
    FirstOutput,
    Duration,
    Class,
    Tenant,
    Workload,
    Model,
    Streams,
    Embeds,
    Question,
    RespondAsync,
    Outcome,
    Action,
}

pub const ROLES: usize = Role::Action as usize + 1;

/// Letters and digits alone, in lower case. Of two columns for one role, the earlier name wins.
const NAMES: [(Role, &str); ROLES] = [
    (
        Role::Time,
        "starttime startedat requesttime arrivaltime arrivedat arrival start timestamp datetime time ts createdat \
         created offset t starttimeiso startingat bucketstart periodstart",
    ),
    (Role::Date, "date usagedate usagedateutc"),
    (Role::End, "endtime endtimeiso endingat bucketend periodend end"),
    (
        Role::Requests,
        "nummodelrequests numrequests nrequests numberofrequests requestcount requestscount totalrequests \
         modelrequests apirequests requests invocations invocationcount numcalls callcount apicalls calls count",
    ),
    (
        Role::Input,
        "inputtokens prompttokens contexttokens requesttokens inputlength promptlength inputlen promptlen \
         numprefilltokens numprompttokens numinputtokens inputtokencount prompttokencount tokensin intokens \
         tokensprompt usageinputtokensnocache isl input",
    ),
    (
        Role::Output,
        "outputtokens completiontokens generatedtokens responsetokens outputlength completionlength responselength \
         outputlen numdecodetokens numcompletiontokens numoutputtokens outputtokencount candidatestokencount \
         tokensout outtokens tokenscompletion usageoutputtokens osl output",
    ),
    // These two are not part of the input, unlike OpenAI's `cached_tokens`.
    (Role::CacheRead, "cachereadtokens cachereadinputtokens usageinputtokenscacheread"),
    (Role::CacheWrite, "cachewritetokens cachecreationinputtokens usageinputtokenscachewrite5m"),
    (Role::Cached, "cachedtokens inputcachedtokens cachedinputtokens cachedcontenttokencount tokenscached"),
    (Role::Conversation, "conversation conversationid sessionid session threadid"),
    (Role::Blocks, "hashids prefixhashes blockhashes"),
    (Role::Dispatch, "dispatch"),
    (Role::FirstOutput, "firstoutput timetofirsttoken ttft firsttoken"),
    (Role::Duration, "duration elapsedtime elapsed latency e2elatency responsetime generationtime"),
    (Role::Class, "class weirgateclass priorityclass"),
    (Role::Tenant, "tenant tenantid tenantname weirgatetenant"),
    (Role::Workload, "workload weirgateworkload"),
    (Role::Model, "model modelname modelid modelpermaslug"),
    (Role::Streams, "streams stream streaming streamed"),
    (Role::Embeds, "embeds"),
    (Role::Question, "prompthash promptid requesthash cachekey"),
    (Role::RespondAsync, "respondasync"),
    (Role::Outcome, "outcome"),
    (Role::Action, "action"),
];

const SUFFIXES: [(Unit, &str); 4] = [
    (Unit::Seconds, "s sec secs seconds"),
    (Unit::Millis, "ms msec millis milliseconds"),
    (Unit::Micros, "us µs micros microseconds"),
    (Unit::Nanos, "ns nanos nanoseconds"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// As the file spells it.
    pub title: String,
    pub role: Role,
    /// As in `NAMES`.
    pub name: &'static str,
    pub unit: Option<Unit>,
    rank: usize,
}

impl Column {
    pub fn titled(title: &str) -> Option<Self> {
        let plain: String = title.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect();
        let named = |role: Role, rank, name| {
            let unit = match plain.strip_prefix(name)? {
                "" => None,
                suffix if role.has_unit() => {
                    let unit = SUFFIXES.iter().find(|(_, all)| all.split(' ').any(|it| it == suffix));
                    if suffix == "utc" { None } else { Some(unit?.0) }
                }
                _ => return None,
            };
            Some(Self { title: title.trim().to_owned(), role, name, unit, rank })
        };
        NAMES.iter().find_map(|(role, names)| names.split(' ').zip(0..).find_map(|(name, at)| named(*role, at, name)))
    }

    /// The lowest wins its role.
    pub fn precedence(&self) -> (usize, bool) {
        (self.rank, self.unit.is_none())
    }
}

impl Role {
    pub const REQUIRED: [(Self, &str); 3] =
        [(Self::Time, "timestamp"), (Self::Input, "input_tokens"), (Self::Output, "output_tokens")];

    fn has_unit(self) -> bool {
        matches!(self, Self::Time | Self::End | Self::Dispatch | Self::FirstOutput | Self::Duration)
    }
}
