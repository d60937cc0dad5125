//! Where spend is kept, and what a damaged state file gets.

use std::fs;

use weirgate_cli::serve::state::file::StateFile;

use crate::support::{Folder, SMALLEST, assert_fails, stdout_of};

const BUDGETED: &str =
    "models: {big: {price: {input: 1, output: 1}}}\nclasses: {only: {budget: {amount: 5, per: day}}}\n";

#[test]
fn a_budget_with_nowhere_to_be_kept_is_rejected_with_the_choices() {
    let (bare, choices) =
        (Folder::with(format!("{SMALLEST}{BUDGETED}")), ["`fleet`", "weirgate serve", "spend: memory"]);
    assert_fails(&mut bare.command("envoy"), 1, &choices);
    assert_fails(bare.command("envoy").args(["--for", "listener", "--host", "llm.test"]), 1, &choices);
    stdout_of(&mut bare.command("check"));

    let config = stdout_of(&mut Folder::with(format!("{SMALLEST}{BUDGETED}spend: memory")).command("envoy"));
    stdout_of(&mut Folder::with(&config).command("check"));
    assert_fails(&mut Folder::with(config.replace(r#""spend": "memory","#, "")).command("check"), 1, &choices);
}

#[test]
fn damage_to_the_state_file_is_an_error_or_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spend.redb");
    let (file, _) = StateFile::open(&path).unwrap();
    for revision in 1..=3 {
        file.write(revision, [("spends/acme", Some(&(revision, format!("spent {revision}").into_bytes())))]).unwrap();
    }
    // As a kill leaves it, and as a stop does.
    let killed = fs::read(&path).unwrap();
    drop(file);
    let (stopped, whole) = (fs::read(&path).unwrap(), StateFile::open(&path).unwrap().1);
    assert_eq!(whole.records["spends/acme"].1, b"spent 3");

    for good in [killed, stopped] {
        let amount = good.windows(7).enumerate().filter(|(_, text)| text == b"spent 3").map(|(at, _)| at + 6);
        let used_pages = good.chunks(4096).enumerate().filter(|(_, page)| page.iter().any(|byte| *byte != 0));
        let places = amount.chain((0..320).step_by(7)).chain(used_pages.map(|(page, _)| page * 4096 + 2));
        let flipped = places.map(|at| [&good[..at], &[good[at] ^ 0x5a], &good[at + 1..]].concat());
        let cut = [0, 100, 4096, good.len() / 2].map(|length| good[..length].to_vec());
        let mut errors = 0;
        for damaged in flipped.chain(cut) {
            fs::write(&path, damaged).unwrap();
            match StateFile::open(&path) {
                Ok((_, contents)) => assert_eq!(contents, whole),
                Err(error) => errors += usize::from(error.to_string().contains("is damaged")),
            }
        }
        assert!(errors > 5);
    }
}

#[test]
fn serve_names_a_state_file_that_it_cannot_read() {
    let folder = Folder::with(format!("{SMALLEST}{BUDGETED}"));
    let (path, serve) = (folder.0.path().join("spend.redb"), || {
        let mut command = folder.serve(0, 0);
        command.args(["--state", "."]);
        command
    });
    fs::write(&path, "").unwrap();
    assert_fails(&mut serve(), 1, &["spend.redb is damaged", "restore it"]);

    let later = redb::Database::create(&path).unwrap();
    let transaction = later.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<&str, u64>::new("meta")).unwrap().insert("format", 2).unwrap();
    transaction.commit().unwrap();
    drop(later);
    assert_fails(&mut serve(), 1, &["has format 2, and this release reads 1"]);
}
