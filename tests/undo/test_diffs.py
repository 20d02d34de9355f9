from tests.undo.undo_project import Project


def listed(project, ids, path=None):
    files = project.checkpoints.changed_files(ids, path)
    return [(file.kind, file.path, file.lines_added, file.lines_removed) for file in files]


def changed_lines(project, ids):
    lines = project.checkpoints.diff(ids).splitlines()
    return [line for line in lines if line[:1] in ("+", "-") and line[:3] not in ("+++", "---")]


def test_the_diff_begins_with_a_summary_and_knows_renames(repository):
    repository.sh("seq 9 > numbers")
    turn = repository.turn(
        """echo two > a; rm b; printf 'x\\ny' > new; mv src/deep/code code
        mv numbers digits; echo 10 >> digits"""
    )
    summary, diff = repository.checkpoints.diff([turn]).split("\n\n")
    assert summary.splitlines() == [
        "5 files changed, +4 -2",
        "  changed  a  +1 -1",
        "  deleted  b  +0 -1",
        "  renamed  src/deep/code -> code",
        "  renamed  numbers -> digits  +1 -0",
        "  added    new  +2 -0",
    ]
    assert "Renamed numbers to digits\n--- a/numbers\n+++ b/digits\n" in diff


def test_a_path_limits_the_list_and_starts_from_the_working_directory(repository):
    ids = [repository.turn("echo two | tee a src.txt src/deep/code; mv src/crlf moved")]
    in_src = [("renamed", "moved", 0, 0), ("changed", "src/deep/code", 1, 1)]
    assert listed(repository, ids, "src/") == in_src
    assert repository.checkpoints.diff(ids, "b") == ""
    below = Project(repository.root, repository.store, cwd=repository.root / "src")
    assert listed(below, ids, "../a") == [("changed", "a", 1, 1)]


def test_the_diff_names_what_it_cannot_show(repository):
    ids = [repository.turn(r"printf '\0' > a; chmod 600 b; touch c")]
    assert listed(repository, ids)[0] == ("changed", "a", None, None)
    assert repository.checkpoints.diff(ids).split("\n\n")[1].splitlines() == [
        "Binary or long files a/a and b/a differ",
        "Mode of b: -rw-r----- to -rw-------",
        "--- /dev/null",
        "+++ b/c",
    ]


def test_a_change_that_a_later_turn_reverted_is_not_shown(repository):
    ids = [repository.turn("echo two > a; touch new"), repository.turn("echo one > a; rm new")]
    assert repository.checkpoints.diff(ids) == ""


def test_the_users_edits_between_turns_are_not_shown(repository):
    ids = [repository.turn("echo first >> a")]
    repository.user("echo user >> a")
    ids.append(repository.turn("echo second >> a"))
    assert changed_lines(repository, ids) == ["+first", "+second"]
    assert listed(repository, ids) == [("changed", "a", 2, 0)]


def test_the_users_edits_between_calls_are_not_shown(repository):
    checkpoint = repository.checkpoints.begin(None)
    for word in ("first", "second"):
        repository.call(checkpoint, f"echo {word} >> a", "a")
        repository.user("echo user | tee -a a b mine")
    assert changed_lines(repository, [checkpoint.finish()]) == ["+first", "+second"]
