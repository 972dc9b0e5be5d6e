"""The arguments of each command."""

import argparse

from deepcurl.config import presets


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deepcurl", description="Measure the difficulty of each example in an image dataset, and find its issues."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="run the workflow on ./config.yaml; arguments other than --fail-on go to Snakemake")
    plan = commands.add_parser(
        "plan", help="estimate the cost of the work that remains; further arguments are those of `deepcurl run`"
    )
    plan.add_argument("--json", action="store_true", help="print the estimate as JSON")
    init = commands.add_parser("init", help="write a commented config.yaml and the Slurm profile")
    init.add_argument("directory", metavar="DIR", help="the project directory")
    status = commands.add_parser("status", help="show a study's finished, running, queued and failed work")
    status.add_argument("results", metavar="RESULTS", help="the study's directory")
    status.add_argument("--json", action="store_true", help="print JSON instead of tables")
    _add_score_arguments(commands.add_parser("score", help="score a dataset and write a report"))
    _add_export_arguments(commands.add_parser("export", help="write the reviewed dataset, or a subset of it"))
    snapshot = commands.add_parser("snapshot", help="score the members that have finished, during or after a run")
    snapshot.add_argument("results", metavar="RESULTS", help="the study's directory")
    _add_compare_arguments(commands.add_parser("compare", help="compare the scores and issues of two studies"))
    _add_predict_arguments(commands.add_parser("predict", help="apply a finished study to new data, labeled or not"))
    _add_evaluate_arguments(commands.add_parser("evaluate", help="test whether cleaning the labels improves a model"))
    return parser


def _add_score_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "data",
        metavar="DATA",
        help="a directory of images, a manifest of paths and labels, Parquet, WebDataset, .npz, IDX, "
        "or the name of a built-in dataset",
    )
    add_argument("--out", metavar="DIR", help="the results directory (default: results/ and the dataset's name)")
    add_argument(
        "--preset",
        choices=presets.ENSEMBLES,
        default="quick",
        help="quick (default): frozen pretrained backbones; careful: also rescore the candidate label errors with a "
        "large backbone; scratch: a small ensemble, without downloads; thesis: 64 full-width ResNet-18s",
    )
    add_argument(
        "--labels-from",
        metavar="FILE",
        help="a table of ids and labels, or `folders` to use the top directories as classes",
    )
    add_argument("--label-column", metavar="NAME", help="the label column of a table or Parquet file")
    add_argument("--split", metavar="NAME", help="the split to score, or `all` (default: the training split)")
    add_argument(
        "--image-size", metavar="N", type=int, help="the side at which images are decoded (default: as the models need)"
    )
    add_argument("--against", metavar="DATA", help="another dataset, labeled or not, to search for leaks")
    add_argument("--decisions", metavar="FILE", help="a table of id, action and label, or a Label Studio export")
    add_argument("--allow-new-classes", action="store_true", help="let a relabel name a class that the data lacks")
    add_argument("--human", metavar="FILE", help="annotators' votes: counts (.npy), or a table of id and vote")
    add_argument(
        "--annotations", metavar="FILE", help="a table of id, annotator and label, to combine into consensus labels"
    )
    add_argument("--test", metavar="DATA", help="a test set, on which a curriculum is compared with i.i.d. training")
    add_argument(
        "--model",
        metavar="NAME",
        help="resnet18, resnet50, vgg16, mlp, timm/NAME or module:function, instead of the preset's models",
    )
    add_argument("--members", metavar="N", type=int, help="the number of members in each ensemble, at least 5")
    add_argument("--epochs", metavar="N", type=int, help="the number of epochs of each member")
    add_argument("--width", metavar="N", type=int, help="the width of a model that is trained from scratch")
    add_argument("--held-out", action="store_true", help="accept probabilities that match every label as held out")
    add_argument("--seed", metavar="N", type=int, default=0, help="the random seed (default: 0)")
    add_argument(
        "--label-noise", metavar="P", type=float, default=0.0, help="flip this fraction of the labels before scoring"
    )
    add_fail_on_argument(parser)


def add_fail_on_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on",
        metavar="ISSUE[:MAX_COUNT]",
        action="append",
        help="exit with status 3 if there are more than MAX_COUNT (default: 0) issues of this type: label, duplicate, "
        "conflict, leak, outlier or quality; repeatable",
    )


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("results", metavar="RESULTS", help="the study's directory")
    add_argument("dest", metavar="DEST", help="the output directory; nothing is overwritten")
    add_argument("--keep", metavar="FRACTION", type=float, help="write only this fraction, above 0 and at most 1")
    add_argument(
        "--student", choices=["scratch", "pretrained"], default="scratch", help="the model that the subset is for"
    )
    add_argument(
        "--all-splits", action="store_true", help="also write the other splits of a directory or shard set, unchanged"
    )
    add_argument(
        "--format",
        choices=["source", "label-studio"],
        default="source",
        help="source (default): the dataset in its own format; label-studio: the review queue as tasks",
    )
    add_argument(
        "--task-count", metavar="N", type=int, help="label-studio: the number of queue entries (default: every issue)"
    )
    add_argument(
        "--image-url", metavar="URL", help="label-studio: the URL at which it reaches DEST (default: embed the images)"
    )


def _add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results_a", metavar="RESULTS_A", help="the directory of the earlier study, or of the baseline")
    parser.add_argument("results_b", metavar="RESULTS_B", help="the directory of the other study")
    parser.add_argument("--out", metavar="DIR", required=True, help="the directory for the tables and the page")


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("results", metavar="RESULTS", help="the study's directory")
    add_argument("--test", metavar="DATA", required=True, help="the labeled test set, in any format that `score` reads")
    add_argument("--labels-from", metavar="FILE", help="the label file of a test directory, or `folders`")
    add_argument("--label-column", metavar="NAME", help="the test set's label column (default: the study's)")
    add_argument("--split", metavar="NAME", help="the split to test on, or `all` (default: the test split)")
    add_argument(
        "--student",
        metavar="NAME",
        help="head (default), an ensemble of the study, resnet18, resnet50, vgg16, mlp, timm/NAME or module:function",
    )
    add_argument("--steps", metavar="N", type=int, help="the student's number of training steps")
    add_argument("--width", metavar="N", type=int, help="the width of a student that is trained from scratch")
    add_argument("--seeds", metavar="N", type=int, default=3, help="runs of each variant, at least 3 (default: 3)")


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("results", metavar="RESULTS", help="the study's directory, which is not changed")
    add_argument("data", metavar="DATA", help="new images or embeddings, in any format that `score` reads")
    add_argument("--out", metavar="DIR", required=True, help="the directory for predictions.parquet and the page")
    add_argument("--labels-from", metavar="FILE", help="a table of id and label, as the page saves it, or `folders`")
    add_argument("--label-column", metavar="NAME", help="the label column of a table or Parquet file")
    add_argument("--split", metavar="NAME", help="the split to predict (default: every row)")
    add_argument("--ignore-labels", action="store_true", help="treat every row as unlabeled")
