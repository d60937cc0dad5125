use std::collections::BTreeMap;

use serde::Deserialize;

use super::Keywords;

fn agree(left: &str, right: &str) -> bool {
    let gists = Keywords::of(left).zip(Keywords::of(right));
    gists.is_some_and(|(left, right)| left.words == right.words && left.capitals.agree_with(right.capitals))
}

#[track_caller]
fn assert_all(should_agree: bool, pairs: &[(&str, &str)]) {
    let is_wrong = |(left, right): &&(&str, &str)| [agree(left, right), agree(right, left)] != [should_agree; 2];
    assert_eq!(pairs.iter().filter(is_wrong).collect::<Vec<_>>(), [&("", ""); 0]);
}

#[test]
fn typing_and_courtesy_are_harmless() {
    assert_all(
        true,
        &[
            ("How far is Oslo from Rome?", "  how far is  oslo from rome "),
            ("How do I set up SSH?", "how to set up SSH"),
            ("How can I pay? Thanks!", "Hi, how do I pay?"),
            ("Can you explain tides, please?", "Explain tides."),
            ("Could you please close my account?", "Please close my account!"),
            ("Could I pay by card, please?", "Can I pay by card ?"),
            ("Which bus goes there?", "What bus goes there?"),
            ("What’s wrong if I don't sleep?", "What is wrong if i don't sleep?"),
            ("I'm late. Can I still board?", "i am late. can i still board"),
            ("Find me a room for 2 nights, with a bath.", "Find a room for 2 nights with a bath"),
            ("Give me three ideas.", "Give me 3 ideas."),
            ("Convert 5 miles into feet.", "Convert 5 miles to feet."),
            ("Can you tell me the way?", "Tell me the way."),
            ("What does `ls -R` do?", "what does `ls -R` do"),
            ("Wie spät ist es in Wien?", "wie spät ist es in wien?"),
            ("東京の天気は？", "東京の天気は？ "),
        ],
    );
}

#[test]
fn every_other_word_counts_and_so_does_its_place() {
    assert_all(
        false,
        &[
            ("How long is a walk of 40 miles?", "How long is a walk of 45 miles?"),
            ("Find flights from Oslo to Rome.", "Find flights from Rome to Oslo."),
            ("Include the tax.", "Don't include the tax."),
            ("List two rivers.", "List 3 rivers."),
            ("Is it open?", "Was it open?"),
            ("Can I pay?", "Must I pay?"),
            ("What is the time?", "What is time?"),
            ("Züge von Wien nach Graz", "Züge von Graz nach Wien"),
            ("我可以退货吗？", "我不可以退货吗？"),
        ],
    );
}

#[test]
fn a_harmless_word_counts_where_it_has_a_meaning() {
    assert_all(
        false,
        &[
            ("Can you write French?", "Write French."),
            ("Could I swim then?", "Can I swim then?"),
            ("Convert to YAML what is typed into it.", "Convert to YAML what is typed to it."),
            ("Which is a mammal?", "What is a mammal?"),
            ("Make me an admin.", "Make an admin."),
            ("How do you say please?", "How do you say thanks?"),
            ("Yes, please.", "Yes, thanks."),
            ("Ile kosztuje ten bilet?", "Ile kosztuje 10 bilet?"),
            ("How long is five?", "How long is 5?"),
            ("Is the grammar of come, and see right?", "Is the grammar of come and see right?"),
        ],
    );
}

#[test]
fn capitals_count_unless_one_writer_uses_none() {
    assert_all(
        false,
        &[
            ("Tell me about Turkey.", "Tell me about turkey."),
            ("Rename data to Data.", "Rename Data to data."),
            ("is 5 mW much", "is 5 mw much"),
            ("is 5 MWh much", "is 5 mwh much"),
            ("print PATH", "print path"),
            ("What is I squared?", "What is i squared?"),
            ("Mg in a tonne", "mg in a tonne"),
            ("who can help US", "who can help us"),
            ("is code X1F valid", "is code x1f valid"),
        ],
    );
}

#[test]
fn punctuation_counts_where_it_can_change_the_answer() {
    assert_all(
        false,
        &[
            ("Delete it?", "Delete it."),
            ("Do the dishes?", "Do the dishes."),
            ("Work out 12!", "Work out 12."),
            ("Simplify n!", "Simplify n."),
            ("Explain git add .", "Explain git add"),
            ("What is a.*?", "What is a.*"),
            ("Is 1,500 much?", "Is 1.500 much?"),
            ("Why is 10px wrong?", "Why is 10 px wrong?"),
            ("Is -5 odd?", "Is 5 odd?"),
            ("Invite Mary, Ann and Bob.", "Invite Mary Ann and Bob."),
            ("Don't stop, and call me.", "Don't stop and call me."),
        ],
    );
}

#[test]
fn nothing_is_harmless_in_code_or_in_a_quotation() {
    assert_all(
        false,
        &[
            ("Is a < b?", "Is a > b?"),
            ("Search for \"a  b\".", "Search for \"a b\"."),
            ("Search for 'two cats'.", "Search for '2 cats'."),
            ("what is in /tmp/Notes", "what is in /tmp/notes"),
            ("Fix this: we are late, and cold.", "Fix this: we are late and cold"),
            ("if a\n  b\nc", "if a\n  b\n  c"),
        ],
    );
}

/// The manual names these as limits.
#[test]
fn a_question_that_can_be_read_in_two_ways_is_left_to_the_embedding() {
    assert_all(
        true,
        &[
            ("tell me about turkey", "Tell me about Turkey."),
            ("why is user undefined", "Why is User undefined?"),
            ("Polish recipes", "polish recipes"),
            ("Pay those who came, and left.", "Pay those who came and left."),
        ],
    );
}

/// So no model and no `similarity` can make one of them hit.
#[test]
fn no_near_miss_of_the_benchmark_agrees() {
    #[derive(Deserialize)]
    struct Group {
        ask: String,
        same: Vec<String>,
        #[serde(flatten)]
        near_misses: BTreeMap<String, String>,
    }
    for (set, near_misses, paraphrases) in [
        (include_str!("../../../../integration/small_model/questions.yaml"), 82, 28),
        (include_str!("../../../../integration/small_model/questions_2.yaml"), 97, 25),
        (include_str!("../../../../integration/small_model/questions_3.yaml"), 96, 34),
    ] {
        let groups: Vec<Group> = serde_saphyr::from_str(set).unwrap();
        let pairs: Vec<_> =
            groups.iter().flat_map(|it| it.near_misses.values().map(|miss| (&*it.ask, &**miss))).collect();
        assert_all(false, &pairs);
        let agreeing = groups.iter().flat_map(|it| it.same.iter().filter(|same| agree(&it.ask, same)));
        assert_eq!((pairs.len(), agreeing.count()), (near_misses, paraphrases));
    }
}

#[test]
fn whatever_surrounds_a_number_it_counts() {
    let pieces = [
        "can", "you", "please", "thanks", "hi", "which", "me", "a", "two", "n't", "I", "and", "É", "東", "’", "\"",
        ",", ".", "?", "!", "-", " ", " ", " ", " ", " ", "\t",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let [before, after] =
            [(); 2].map(|()| (0..random.usize(..9)).map(|_| random.choice(pieces).unwrap()).collect::<String>());
        let [left, right] = [40, 45].map(|number| format!("{before}{number}{after}"));
        assert!(agree(&left, &left) && !agree(&left, &right), "{left}");
    }
}
