//! The few ways of putting an English question that are known to leave its answer alone.
//!
//! Nearly all are ways to open or close it. Further in, a word may be the very thing that is asked about. Articles,
//! tenses and synonyms are not among them: "what is the time" is not "what is time".

use super::is_capitalised;

/// The starts of words that make the other words the subject, with or without quotation marks.
const WORDING: &str =
    "spell gramma punctuat capitali proofread correct pronounc translat repeat word letter character sentence phrase";
const QUESTION_WORDS: &str = "how what when where which who whose why";
const AUXILIARIES: &str = "am are can could did does is should was were will would";
/// A comma before one of these only marks a pause. Any other may part the items of a list.
const LINKS: &str = "and but for if in including that when with without";
/// Beside one of these, a comma may say how far it reaches.
const LOGIC: &str = "cannot except never no nor not only or unless";
/// "One" is also a pronoun.
const COUNTS: &str = "two three four five six seven eight nine ten eleven twelve";
const GREETINGS: [&str; 8] = ["hi ,", "hi !", "hello ,", "hello !", "hey ,", "please ,", "please", "kindly"];
const CLOSINGS: [&str; 3] = [" please", " thanks", " thank you"];
const CONTRACTIONS: [(&str, &str); 4] =
    [("what's", "what is"), ("where's", "where is"), ("how's", "how is"), ("i'm", "i am")];
const OPENINGS: [(&str, &str); 4] = [
    ("how can i", "how do i"),
    ("how to", "how do i"),
    ("what will happen if", "what happens if"),
    ("summarize", "summarise"),
];

pub fn is_about_wording(question: &str) -> bool {
    let question = question.to_ascii_lowercase();
    question.split(' ').any(|word| WORDING.split(' ').any(|start| word.starts_with(start)))
}

/// The text before a last "please" or "thanks" that is set apart from it. "No, thanks" is too short to have one.
pub fn before_closing(text: &str) -> Option<&str> {
    let lower = text.to_ascii_lowercase();
    let before = text.get(..CLOSINGS.iter().find_map(|closing| lower.strip_suffix(closing))?.len())?;
    (before.ends_with([',', '.', '?', '!']) && before.split_ascii_whitespace().count() > 2).then_some(before)
}

/// Puts each harmless wording in one form. Returns whether the last sentence is a question even without its mark.
pub fn simplify(words: &mut Vec<String>, question: &str) -> bool {
    lower_first(words);
    for greeting in GREETINGS {
        replace_start(words, greeting, "");
    }
    for (short, full) in CONTRACTIONS {
        replace_start(words, short, full);
    }
    lower_pronouns(words);
    let is_asked = words.rsplit(|word| is_in(". ? !", word)).next().is_some_and(starts_a_question);
    drop_politeness(words, question.contains(", please"));
    simplify_question(words);
    simplify_order(words);
    if !words.iter().any(|word| is_in(LOGIC, word) || word.ends_with("n't")) {
        drop_pauses(words);
    }
    is_asked
}

fn starts_a_question(words: &[String]) -> bool {
    is_at(words, 0, QUESTION_WORDS)
        || is_at(words, 0, AUXILIARIES)
        // Before other words, these may give an order.
        || is_at(words, 0, "do have may") && is_at(words, 1, "i we you they")
}

/// Unless it is plainly a request, "can you" may ask what is possible, and "could I" what was.
fn drop_politeness(words: &mut Vec<String>, says_please: bool) {
    let is_request = says_please
        || is_at(words, 2, "please")
        || is_at(words, 2, "tell") && is_at(words, 3, "me")
        || is_at(words, 2, "explain") && (is_at(words, 3, QUESTION_WORDS) || is_at(words, 3, "the"));
    if is_request && is_at(words, 0, "can could would") && is_at(words, 1, "you") {
        words.drain(..2);
        replace_start(words, "please", "");
    }
    if says_please {
        replace_start(words, "could i", "can i");
    }
}

fn simplify_question(words: &mut Vec<String>) {
    // "Which is a mammal" picks one, and "what is a mammal" defines it.
    if !is_at(words, 1, AUXILIARIES) && !is_at(words, 1, "do has have of") {
        replace_start(words, "which", "what");
    }
    for (opening, usual) in OPENINGS {
        replace_start(words, opening, usual);
    }
}

fn simplify_order(words: &mut Vec<String>) {
    if is_at(words, 0, "find give show tell write") && is_at(words, 1, "me") && is_at(words, 2, "a an") {
        words.remove(1);
    }
    if is_at(words, 0, "give list name recommend suggest") {
        let at = 1 + usize::from(is_at(words, 1, "me"));
        if let Some([word, _, ..]) = words.get_mut(at..)
            && let Some(place) = COUNTS.split(' ').position(|count| count == word)
        {
            *word = (place + 2).to_string();
        }
    }
    if is_at(words, 0, "convert")
        && let Some(word) = words.iter_mut().find(|word| is_in("to into", word))
    {
        *word = "to".into();
    }
}

fn drop_pauses(words: &mut Vec<String>) {
    for at in (0..words.len()).rev() {
        if is_at(words, at, ",") && is_at(words, at + 1, LINKS) {
            words.remove(at);
        }
    }
}

fn replace_start(words: &mut Vec<String>, start: &str, with: &str) {
    let length = start.split(' ').count();
    if words.get(..length).is_some_and(|own| own.join(" ") == start) {
        words.splice(..length, with.split_terminator(' ').map(String::from));
        lower_first(words);
    }
}

/// A sentence starts with a capital whatever its first word is.
fn lower_first(words: &mut [String]) {
    if let Some(first) = words.first_mut().filter(|it| is_capitalised(it) || is_in("am do hi i if is my we", it)) {
        first.make_ascii_lowercase();
    }
}

/// After other words, I may be a numeral or a current, and i a root.
fn lower_pronouns(words: &mut [String]) {
    for at in 1..words.len() {
        let is_subject = is_at(words, at - 1, "am because can could did do have if may should that when will would .");
        if let Some(word) = words.get_mut(at).filter(|word| is_subject && is_in("i i'm i've", word)) {
            word.make_ascii_lowercase();
        }
    }
}

fn is_at(words: &[String], at: usize, list: &str) -> bool {
    words.get(at).is_some_and(|word| is_in(list, word))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
