//! The few ways of putting an English question that are known to leave its answer alone.
//!
//! Articles, tenses, prepositions and synonyms are not among them: "what is the time" is not "what is time".

use super::has_capital;

/// The starts of words that make the other words the subject, with or without quotation marks.
const WORDING: &str =
    "spell gramma punctuat capitali proofread pronounc translat rhym repeat word letter character sentence phrase";
const QUESTION_WORDS: &str = "how what when where which who whose why";
const AUXILIARIES: &str = "am are can could did does is should was were will would";
/// After "can you", these ask for something. Another verb may ask whether it is possible.
const REQUESTS: &str = "compare convert describe explain find give help list name recommend show suggest summarise \
                        summarize tell write";
/// A comma before one of these only marks a pause. Any other may part the items of a list.
const LINKS: &str = "and but for if in including that when with without";
/// Beside one of these, a comma may say how far it reaches.
const LOGIC: &str = "cannot except never no nor not only or unless";
/// "One" is also a pronoun.
const COUNTS: &str = "two three four five six seven eight nine ten eleven twelve";
const GREETINGS: [&str; 8] = ["hi ,", "hi !", "hello ,", "hello !", "hey ,", "please ,", "please", "kindly"];
const CLOSINGS: [&str; 3] = [" please", " thanks", " thank you"];
const OPENINGS: [(&str, &str); 4] =
    [("how can i", "how do i"), ("how to", "how do i"), ("could i", "can i"), ("summarize", "summarise")];
const CONTRACTIONS: [(&str, &str); 6] = [
    ("can't", "cannot"),
    ("won't", "will not"),
    ("i'm", "i am"),
    ("what's", "what is"),
    ("where's", "where is"),
    ("how's", "how is"),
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
pub fn simplify(words: &mut Vec<String>) -> bool {
    lower_first(words);
    *words = words.iter().flat_map(|word| in_full(word).split(' ').map(String::from).collect::<Vec<_>>()).collect();
    for greeting in GREETINGS {
        replace_start(words, greeting, "");
    }
    let is_asked = words.rsplit(|word| is_in(". ? !", word)).next().is_some_and(starts_a_question);
    simplify_opening(words);
    // In another language, these words may mean something else.
    if is_asked || is_at(words, 0, REQUESTS) {
        write_counts_as_digits(words);
    }
    if !words.iter().any(|word| is_in(LOGIC, word)) {
        drop_pauses(words);
    }
    is_asked
}

fn in_full(word: &str) -> String {
    let word = if word == "I" || word.starts_with("I'") { word.to_ascii_lowercase() } else { word.to_owned() };
    match CONTRACTIONS.iter().find(|(short, _)| *short == word) {
        Some((_, full)) => (*full).to_owned(),
        None => word.replace("n't", " not"),
    }
}

fn starts_a_question(words: &[String]) -> bool {
    is_at(words, 0, QUESTION_WORDS)
        || is_at(words, 0, AUXILIARIES)
        // Before other words, these may give an order.
        || is_at(words, 0, "do have may") && is_at(words, 1, "i we you they")
}

fn simplify_opening(words: &mut Vec<String>) {
    let is_polite = is_at(words, 2, "please");
    if is_at(words, 0, "can could would") && is_at(words, 1, "you") && (is_polite || is_at(words, 2, REQUESTS)) {
        words.drain(..2 + usize::from(is_polite));
    }
    if is_at(words, 0, "find give show tell write") && is_at(words, 1, "me") && is_at(words, 2, "a an") {
        words.remove(1);
    }
    // "Which is a mammal" picks one, and "what is a mammal" defines it.
    if !is_at(words, 1, AUXILIARIES) && !is_at(words, 1, "do has have of") {
        replace_start(words, "which", "what");
    }
    for (opening, usual) in OPENINGS {
        replace_start(words, opening, usual);
    }
}

fn write_counts_as_digits(words: &mut [String]) {
    // The last word counts nothing.
    for word in words.iter_mut().rev().skip(1) {
        if let Some(at) = COUNTS.split(' ').position(|count| count == word) {
            *word = (at + 2).to_string();
        }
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
    if let Some(first) = words.first_mut().filter(|first| first.get(1..).is_some_and(|rest| !has_capital(rest))) {
        first.make_ascii_lowercase();
    }
}

fn is_at(words: &[String], at: usize, list: &str) -> bool {
    words.get(at).is_some_and(|word| is_in(list, word))
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
