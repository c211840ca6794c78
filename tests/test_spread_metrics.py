"""How `spread` reads a metric from a log, a CSV file and a JSON file."""

import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits.diagnosis.luck.metric import Metric
from samebits.diagnosis.luck.readings import NoValue
from samebits.diagnosis.luck.text_metrics import read_pattern

IMAGENET_LINE = " * Acc@1 76.1 Acc@5 93.1"
DETECTION_LINE = "mAP@0.5 0.71 mAP@0.5:0.95 0.48"
SPARSE_CSV = "epoch,step,train_loss,val_acc\n0,9,0.7,\n0,9,,0.5\n1,19,,0.75\n1,19,0.4,\n"


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("Acc", IMAGENET_LINE, 93.1),
        ("Acc@", IMAGENET_LINE, 93.1),
        ("Acc@1", IMAGENET_LINE, 76.1),
        ("Acc@1", "Acc@1 76.1 Acc@10 97.2", 76.1),
        (r"Acc@1 (\S+)", IMAGENET_LINE, 76.1),
        ("Acc", "Acc @ 5: 93.1", 93.1),
        ("top", "top5 93.1", 93.1),
        ("top", "top-5: 93.1", 93.1),
        ("top", "top 5: 93.1", 93.1),
        ("acc", "acc_top5=93", 93),
        ("F", "F1 0.8", 0.8),
        ("mAP", "mAP@0.5: 0.71", 0.71),
        ("mAP", "mAP@0.5:0.71", 0.71),
        ("mAP", "mAP@[.5:.95] = 0.48", 0.48),
        ("mAP@0.5", DETECTION_LINE, 0.71),
        ("mAP@0.5:0.95", DETECTION_LINE, 0.48),
        ("mAP", "metrics/mAP_0.5:0.95 0.48", 0.48),
        ("mAP", "metrics/mAP_0.75 0.48", 0.48),
        ("mAP", "mAP50-95 0.48", 0.48),
        ("mAP50", "mAP50 0.71 mAP50-95 0.48", 0.71),
        ("mAP50-95", "{'metrics/mAP50-95(B)': 0.48}", 0.48),
        ("recall", "recall@10=0.31", 0.31),
        ("rouge", "{'rouge1': 41.5}", 41.5),
        ("acc", "acc [3/10] 0.9", 0.9),
        ("acc", "acc: [ 3/10][20/50] 0.9", 0.9),
        ("acc", "acc 3/10: 0.9", 0.9),
        ("acc", "acc 0.9\nacc [3/10] pending", 0.9),
        ("acc", "acc (avg) 0.9", 0.9),
        ("acc", "acc(avg)=0.9", 0.9),
        ("acc", "acc (top-5): 0.9", 0.9),
        ("acc", "acc (%): 90", 90),
        ("acc", "acc (0.9)", 0.9),
        ("acc", "acc [9e-1]", 0.9),
        ("acc", "acc0.9", 0.9),
        ("acc", "acc=np.float64(0.9)", 0.9),
        ("acc", "acc 0.9 val_acc 0.8", 0.9),
        ("acc:", "val_acc: 0.9", 0.9),
        ("loss", "loss -0.5", -0.5),
        ("loss", "loss-0.5", -0.5),
        ("loss", "loss 1e-05 (2e-05)", 1e-5),
        ("Accuracy", "Accuracy: 9876/10000 (99%)", 9876),
        ("test acc", "test accuracy 0.8\ntest accuracy 0.9", 0.9),
        (r"epoch \d+ acc", "epoch 1 acc 0.8\nepoch 2 acc 0.9", 0.9),
    ],
)
def test_pattern_reads_the_value_after_the_whole_name(pattern, text, expected):
    assert read_pattern(pattern, text).value == expected


@given(
    st.sampled_from(["", "@1", "@10", "5", "-5", "_5", "@0.5", "@0.5:0.95", "50-95", " (avg)", " [3/10]"]),
    st.sampled_from([" ", ": ", "=", " = ", "\t", "': ", " | "]),
    st.floats(allow_nan=False, allow_infinity=False) | st.integers(-1000, 1000),
)
def test_digits_in_a_name_are_never_the_value(suffix, separator, value):
    assert read_pattern("score", f"step 7 score{suffix}{separator}{value} lr 3").value == value


@pytest.mark.parametrize(
    "text", ["Acc@5", "Acc@5 pending", "Acc [3/10]", "Acc@.5:.95", "Acc: 100%|##| 5/5", "Acc@5\n93.1"]
)
def test_a_name_without_a_value_gives_no_reading(text):
    assert read_pattern("Acc", text) is None


@pytest.mark.parametrize("text", ["train_acc 0.9 val_acc 0.8", "acc (avg) 0.8 acc (max) 0.9"])
def test_an_ambiguous_pattern_is_rejected_with_the_names(text):
    with pytest.raises(NoValue, match=r"several metrics: (train_acc, val_acc|acc \(avg\), acc \(max\))\."):
        read_pattern("acc", text)


def test_the_report_names_the_metric_that_was_read_also_after_resuming(project):
    project.write("import random; print(f' * Acc@1 76.1 Acc@5 {93 + random.random()}')")
    for launch_count in (2, 0):
        report = project.report("spread", "--pattern", "Acc", "--seeds", "2", "python", "main.py")

        assert report["launches"] == launch_count and 93 < report["samples"][0]["mean"] < 94
        assert "--pattern read Acc@5. It also matches Acc@1." in report["notes"]


@pytest.mark.parametrize("option", ["name", "pattern"])
@pytest.mark.parametrize(
    "text",
    [
        SPARSE_CSV,
        SPARSE_CSV.replace(",", ";").replace(".", ","),
        SPARSE_CSV.replace(",", "\t"),
        SPARSE_CSV.replace(",", "  ,   "),
        f"Results, run 1\n\n{SPARSE_CSV}\n,,,\n",
        "val_acc,val_acc5\n0.5,0.6\nval_acc,val_acc5\n0.75,0.9\n",
        "val_acc\n0.5\n0.75\n",
        'note,val_acc\n"a, b; c",0.75\n',
        "epoch,val_acc\n1,tensor(0.75)\n",
        "metric,value\nval_acc,0.75\nloss,0.1\n",
        "val_acc,0.75\nloss,0.1\n",
        "epoch,1,val_acc,0.5\nepoch,2,val_acc,0.75\n",
    ],
)
def test_csv_gives_the_last_value_of_the_column(option, text):
    metric = Metric(**{"name": None, option: "val_acc"}, file="m.csv")

    assert metric.read_file("m.csv", text).value == 0.75


@given(
    st.lists(st.lists(st.none() | st.floats(-1e9, 1e9), min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_csv_agrees_with_the_rows_that_were_written(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["a", "b", "c"], [1, 2, 3], *rows])
    expected = [2, *(row[1] for row in rows if row[1] is not None)][-1]

    assert Metric("b", file="m.csv").read_file("m.csv", text.getvalue()).value == expected


@pytest.mark.parametrize(
    ("metric", "text", "message"),
    [
        (Metric("acc", file="m.csv"), SPARSE_CSV, "no column 'acc', only epoch, step, train_loss, val_acc"),
        (Metric("acc", file="m.csv"), "step,acc\n1,\n", "no number to the column 'acc'"),
        (Metric("acc", file="m.csv"), "step,acc\n1,0.5\n2,failed\n", "no number to the column"),
        (Metric("acc", file="m.csv"), "acc,acc\n1,2\n", "more than once"),
        (Metric("acc", file="m.csv"), "step,acc\n1,0,75\n", "more cells than its header"),
        (Metric("acc", file="m.csv"), "step;acc\n1;1,234\n", "decimals or thousands"),
        (Metric(None, "_", "m.csv"), SPARSE_CSV, "several metrics: train_loss, val_acc|val_acc, train_loss"),
        (Metric(None, r"val_acc\s+([\d.]+)", "m.csv"), SPARSE_CSV, "Use --metric val_acc"),
    ],
)
def test_csv_problems_are_explained(metric, text, message):
    with pytest.raises(NoValue, match=message):
        metric.read_file("m.csv", text)


def test_a_column_name_may_differ_in_case_unless_another_matches_exactly():
    metric = Metric("acc", file="m.csv")

    assert metric.read_file("m.csv", "ACC,loss\n1,2\n").value == 1
    assert metric.read_file("m.csv", "ACC,acc\n1,2\n").value == 2


def test_csv_rows_from_before_the_run_give_the_header_but_no_value():
    metric = Metric("val_acc", file="m.csv")

    assert metric.read_file("m.csv", SPARSE_CSV + "2,29,,0.8\n", SPARSE_CSV).value == 0.8
    assert math.isnan(metric.read_file("m.csv", SPARSE_CSV + "2,29,,nan\n", SPARSE_CSV).value)
    with pytest.raises(NoValue, match="no number"):
        metric.read_file("m.csv", SPARSE_CSV + "2,29,0.3,\n", SPARSE_CSV)


def test_trainer_state_gives_the_last_entry_with_the_key():
    history = [{"eval_loss": 0.9, "step": 1}, {"eval_loss": 0.4, "step": 2}, {"train_loss": 0.6, "step": 2}]
    text = json.dumps({"best_metric": 0.1, "log_history": history})

    assert Metric("eval_loss", file="s.json").read_file("s.json", text).value == 0.4
    with pytest.raises(NoValue, match="no 'eval_f1', only eval_loss, step, train_loss, best_metric"):
        Metric("eval_f1", file="s.json").read_file("s.json", text)


@pytest.mark.parametrize(("file", "name"), [("*/trainer_state.json", "eval_accuracy"), ("m.csv", "acc")])
def test_the_latest_checkpoint_and_a_csv_file_with_a_bom_are_read(project, file, name):
    project.write(
        """
        import json, pathlib
        for step in (1000, 500):
            path = pathlib.Path(f"out/checkpoint-{step}/trainer_state.json")
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps({"log_history": [{"eval_accuracy": step}, {"loss": 1}]}))
        pathlib.Path("m.csv").write_text("acc;loss\\r\\n1000;1\\r\\n", "utf-8-sig")
        """
    )
    report = project.report("spread", "--file", file, "--metric", name, "--seeds", "2", "python", "main.py")

    assert report["samples"][0]["mean"] == 1000
