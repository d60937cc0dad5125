use crate::support::{MODULE, stdout_of, weirgate};

#[test]
fn the_demo_shows_queueing_rerouting_and_refusals() {
    let output = stdout_of(weirgate().args(["demo", "--module", MODULE]));
    let count = |class: &str, column: &str| -> u32 {
        let row = |name| output.lines().map(str::split_whitespace).find(|row| row.clone().next() == Some(name));
        let mut cells = row("class").unwrap().zip(row(class).unwrap());
        cells.find(|&(heading, _)| heading == column).unwrap().1.parse().unwrap()
    };
    assert!(count("interactive", "queued") > 0, "{output}");
    assert!(count("interactive", "rerouted") > 0, "{output}");
    assert!(count("background", "refused") > 0, "{output}");
    assert_eq!(count("background", "rerouted"), 0, "{output}");
}
