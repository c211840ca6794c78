"""Which printed and written values are results and which are noise, decided without launching anything."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits.artifacts.columns import ValueBudget
from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.files import digest_file_fields
from samebits.artifacts.lines import MAX_TEMPLATES, LineDigester, read_line_chunks
from samebits.artifacts.masking import RunContext
from samebits.diagnosis.artifacts import noise_sources
from samebits.diagnosis.artifacts.differences import find_differences
from samebits.diagnosis.artifacts.policy import MatchPolicy
from samebits.recording.artifacts import Artifact
from samebits.recording.events import Site

TODAY = time.strftime("%Y-%m-%d")


def digest_lines(*chunks, context=None, exclusions=None):
    budget = ValueBudget(1 << 20, 1 << 20)
    digester = LineDigester(context or RunContext(), budget, exclusions or Exclusions(), is_log=True)
    for chunk in chunks:
        digester.add_text(chunk)
    fields = list(digester.get_fields())
    return [Artifact(kind="printed", name="main", role="main", fields=fields, is_log=True)]


def get_statuses(a, b, is_cut=False):
    return {MatchPolicy().get_status(difference) for difference in find_differences(a, b, is_cut)} - {"noise"}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("2026-03-01 10:11:12,345 INFO loss 0.5", "2026-03-02 23:59:01,002 INFO loss 0.5"),
        ("[Sun Mar  1 10:11:12 2026] loss 0.5", "[Wed Apr 15 09:00:00 2026] loss 0.5"),
        ("I0301 10:11:12.123456 1402 main.py:3] loss 0.5", "I0415 09:00:00.000001 99 main.py:3] loss 0.5"),
        ("done after 0:00:03.120000", "done after 0:01:59.000001"),
        ("saved to /tmp/a1b2/model.pt", "saved to /var/tmp/other/model.pt"),
        ("run 123e4567-e89b-42d3-a456-426614174000", "run 00000000-aaaa-4bbb-8ccc-dddddddddddd"),
        ("<Net object at 0x7f3a1c2b3d40>", "<Net object at 0x55aa00112233>"),
        ("\r 50%|█ | 1/2 [00:01<00:01, 1.0it/s]loss 0.5", "\r100%|██| 2/2 [00:03<00:00, 9.9it/s]loss 0.5"),
        ("\x1b[1m32/32\x1b[0m ━━━━━ 1s 2ms/step", "\x1b[1m32/32\x1b[0m ━━━━━ 0s 900us/step"),
        ("{'cat': 0.5, 'dog': 0.25}", "{'dog': 0.25, 'cat': 0.5}"),
        ("cat 0.5\ndog 0.25", "dog 0.25\ncat 0.5"),
        ("loss   0.5", "loss 0.5"),
        ("using the cache\nloss 0.5", "loss 0.5"),
    ],
)
def test_unmistakable_noise_is_masked(a, b):
    assert get_statuses(digest_lines(a), digest_lines(b)) == set()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("loss 0.5 ({} s)", "timer"),
        ("epoch 3 took {}s", "timer"),
        ("routed 40 tickets in {} ms", "timer"),
        ("loss 0.5, {} img/s", "timer"),
        ("loss 0.5 {} ms/step", "timer"),
        ("{{'train_runtime': {}, 'loss': 0.5}}", "timer"),
        ("{{'eval_samples_per_second': {}}}", "timer"),
        ("peak memory {} MB", "timer"),
        ("epoch_time={}", "timer"),
        ("mean waiting time {} s", "undecided"),
        ("rmse {} s", "undecided"),
        ("wind {} m/s", "undecided"),
        ("best eta {}", "undecided"),
        ("test rss {}", "undecided"),
        ("runtime prediction error {}", "undecided"),
        ("rss {} MB", "timer"),
        ("accuracy {}", "result"),
        ("took 3 s, accuracy {}", "result"),
        ("time 3.0 accuracy {}", "result"),
        ("mean {} min 0.1", "result"),
        ("token accuracy {}", "result"),
        ("2026-03-01 10:11:12 {}", "result"),
        ("{}", "result"),
    ],
)
def test_a_differing_value_is_judged_by_its_label(template, expected):
    a, b = (digest_lines(template.format(value)) for value in ("1.25", "37.5"))
    assert get_statuses(a, b) == {expected}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("sampled: the cat sat", "sampled: a dog ran"),
        ("result 3fa2b81c09d4", "result 77c0e1aa5b36"),
        ("loss 0.5", "loss nan"),
        ("loss -0.5", "loss 0.5"),
        ("loss 1e-05", "loss 1e-06"),
        ("loss 0.5\nloss 0.25", "loss 0.5\nloss 0.125\nloss 0.1"),
    ],
)
def test_other_text_and_other_numbers_are_results(a, b):
    assert "result" in get_statuses(digest_lines(a), digest_lines(b))


def test_process_ids_and_generated_names_are_noise_only_if_the_run_made_them():
    lines = "4242 wrote out/9f3c2a at {}", "5151 wrote out/123456 at {}"
    contexts = (
        RunContext(None, [4242], ["9f3c2a" + "0" * 26]),
        RunContext(None, [5151], ["123456" + "f" * 26]),
    )
    a, b = (digest_lines(x.format(time.time()), context=c) for x, c in zip(lines, contexts, strict=True))
    assert get_statuses(a, b) == set()
    assert get_statuses(*(digest_lines(line.format(0)) for line in lines)) != set()


def test_a_cut_run_is_compared_as_far_as_both_got():
    a, b, c = map(digest_lines, ("loss 1\nloss 2", "loss 1\nloss 2\nloss 3\nacc 1", "loss 1\nloss 5\nloss 3"))
    assert get_statuses(a, b, is_cut=True) == set()
    assert get_statuses(a, c, is_cut=True) == {"result"}


def test_lines_past_the_template_limit_still_count():
    words = [
        "".join(chr(ord("g") + int(digit)) for digit in str(number)) for number in range(MAX_TEMPLATES + 9)
    ]
    a, b, c = (
        digest_lines("\n".join(words) + f"\nloss {loss}, took {seconds} s")
        for loss, seconds in ((1, 1), (1, 2), (2, 1))
    )
    assert (get_statuses(a, b), get_statuses(a, c)) == ({"timer"}, {"result"})


def test_a_pattern_excludes_its_line_or_only_its_group():
    def get_status_with(pattern, a, b):
        return get_statuses(*(digest_lines(x, exclusions=Exclusions(patterns=[pattern])) for x in (a, b)))

    assert get_status_with("lucky", "lucky 1 loss 2", "lucky 3 loss 4") == set()
    assert get_status_with(r"lucky (\d+)", "lucky 1 loss 2", "lucky 3 loss 2") == set()
    assert get_status_with(r"lucky (\d+)", "lucky 1 loss 2", "lucky 3 loss 4") == {"result"}


ROWS = st.lists(st.tuples(st.sampled_from(["loss", "acc"]), st.floats(-1e6, 1e6)), min_size=1, max_size=20)


@given(ROWS, st.integers(1, 40))
def test_digests_do_not_depend_on_how_the_stream_is_chunked(rows, block_size):
    data = "".join(f"é {name} {value!r}\n" for name, value in rows).encode()
    blocks = (data[start : start + block_size] for start in range(0, len(data), block_size))
    assert digest_lines(*read_line_chunks(blocks)) == digest_lines(data.decode())


@given(ROWS, st.data())
def test_any_changed_number_is_a_result_beside_timings(rows, data):
    index = data.draw(st.integers(0, len(rows) - 1))
    changed = [(name, value + 1 if row == index else value) for row, (name, value) in enumerate(rows)]
    a, b = (
        digest_lines(
            "\n".join(f"{TODAY} 10:11:{seconds} {name} {value!r} ({seconds} ms)" for name, value in side)
        )
        for side, seconds in ((rows, 12), (changed, 34))
    )
    assert get_statuses(a, b) == {"timer", "result"}


@pytest.mark.parametrize(
    ("name", "template", "values", "expected"),
    [
        ("log.csv", "step,loss,sps\n1,0.5,{}\n", (10, 20), {"timer"}),
        ("log.csv", "step,loss,sps\n1,{},10\n", (10, 20), {"result"}),
        ("data.csv", "date,sales\n{},1\n", ("2019-01-05", "2019-01-06"), {"result"}),
        ("data.csv", "at,sales\n2019-01-05 {},1\n", ("10:00:00", "11:00:00"), {"result"}),
        ("data.csv", f"at,sales\n{TODAY} {{}},1\n", ("10:00:00", "11:00:00"), set()),
        ("data.csv", "id,survival_time\n1,{}\n", (10, 20), {"undecided"}),
        ("a.json", '{{"dir": "{}", "loss": 1}}', ("/tmp/a/b", "/home/c/d"), set()),
        ("a.json", '{{"fit_time": {}, "loss": 1}}', (10, 20), {"timer"}),
        ("a.json", '{{"best": "{}"}}', ("forest", "linear"), {"result"}),
        ("split.txt", "{}", ("cat\ndog\n", "dog\ncat\n"), {"result"}),
    ],
)
def test_files_are_compared_field_by_field(tmp_path, name, template, values, expected):
    def digest_file(value):
        (path := tmp_path / name).write_text(template.format(value))
        fields = digest_file_fields(
            [path], 0, False, RunContext(), ValueBudget(1 << 20, 1 << 20), Exclusions()
        )
        return [Artifact(kind="file", name=name, role="main", fields=fields)]

    assert get_statuses(*map(digest_file, values)) == expected


@pytest.mark.parametrize(
    ("predicate", "source", "expected"),
    [
        ("is_timer", "start = time.time()\nrows.append([loss, time.time() - start])\nsave(rows)", True),
        (
            "is_timer",
            "last = time.time()\nif time.time() - last > 5:\n    print(loss)\n    last = time.time()",
            True,
        ),
        ("is_timer", "start = time.time()\nwhile time.time() - start < 5:\n    train()", False),
        ("is_timer", "now = time.time()\nrng = create_generator(int(now))", False),
        ("is_timer", "now = time.time()\nrandom.seed(now)", False),
        ("is_timer", "start, step = time.time(), jit(f)\nfit(step)\nprint(time.time() - start)", True),
        (
            "is_timer",
            "start = time.time()\ncost[n] = time.time() - start\nbest = min(cost, key=cost.get)",
            False,
        ),
        ("reaches_seed", "start = time.time()\nlog(dict(seed=seed, seconds=time.time() - start))", False),
        ("is_naming", "run_name = random.choice(WORDS)", True),
        ("is_naming", "run_id = random.randrange(99)\nrandom.seed(run_id)", False),
        ("is_preview", "rows = data[np.random.choice(9, 3)]\nprint('sample rows', rows.tolist())", True),
        ("is_preview", "print(frame.sample(3))", True),
        ("is_preview", "rows = data[np.random.choice(9, 3)]\nprint('sample mean', rows.mean())", False),
        ("is_preview", "rows = data[np.random.choice(9, 3)]\nprint('sample', rows)\nfit(rows)", False),
        ("is_preview", "word = np.random.choice(words, p=scores)\nprint('sample', word)", False),
        ("is_preview", "winner = random.choice(models)\nprint('winner', winner)", False),
    ],
)
def test_only_a_value_that_cannot_steer_results_may_explain_noise(tmp_path, predicate, source, expected):
    (path := tmp_path / "main.py").write_text(source)
    assert getattr(noise_sources, predicate)(Site(str(path), 1)) is expected
