"""Every setting, with its default, its range and its description.

These are plain dataclasses, so that a GPU node needs no validation library. `parsing` enforces the ranges, and the JSON
schema and the docs' tables are generated from here. A step receives only the class that it reads, so a probe's setting
never retrains a member. Field names are hashed into stored keys: never rename one.
"""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

TIMM = "timm/"
EMBEDDINGS, PROBABILITIES = "embeddings", "probabilities"
"""As a `model`: the arrays of these names that come with the data."""
COVERAGE = "coverage"
"""As a curriculum's `score`: the default rule of subset selection."""
FROZEN_POOL = 2
MAX_STEPS = 10**8
KnnEngine = Literal["auto", "faiss", "torch"]


def describe_field(description: str, **limits: float) -> dict[str, Any]:
    return {"description": description, **limits}


def define_setting(default: Any, description: str, **limits: float) -> Any:
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=describe_field(description, **limits))
    return field(default=default, metadata=describe_field(description, **limits))


class Settings:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}


def select_fields[Base](base_class: type[Base], settings: object) -> Base:
    """Return an instance of `base_class` with the values that `settings`, of a subclass, has for its fields."""
    return base_class(**{entry.name: getattr(settings, entry.name) for entry in fields(base_class)})  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    model: str = define_setting(
        "resnet18",
        "`resnet18`, `resnet50`, `vgg16`, `mlp`, `timm/NAME` or a [custom](extending.md) `package.module:function`; "
        "or the data's `embeddings` or `probabilities`.",
    )
    code: str | None = define_setting(
        None, "Version string of a custom model. Change it to retrain. Default: a hash of the module's source."
    )
    width: int = define_setting(
        64, "Channels of the first stage; an MLP's layers have eight times as many.", ge=1, le=1024
    )
    size: int | None = define_setting(
        None,
        "Input size in pixels. Default: the image size (at most 32 for a built-in model); 128 or 224 for timm.",
        ge=1,
        le=1024,
    )
    pretrained: bool = define_setting(True, "Start a timm model from its published weights.")
    frozen: bool = define_setting(False, "Train only a head, on a timm model or a custom model.")
    head: Literal["linear", "cosine"] = define_setting("linear", "A cosine head's logits are 30 times the cosines.")
    precision: Literal["auto", "float32"] = define_setting("auto", "`auto` is bfloat16 where the hardware has it.")

    @property
    def timm_name(self) -> str | None:
        return self.model.removeprefix(TIMM) if self.model.startswith(TIMM) else None

    @property
    def is_custom(self) -> bool:
        return ":" in self.model

    @property
    def is_precomputed(self) -> bool:
        """Whether arrays that come with the data replace the network."""
        return self.model in (EMBEDDINGS, PROBABILITIES)

    @property
    def artifact_names(self) -> set[str]:
        """The artifacts that a member of this model writes."""
        names = ["logits", "dynamics", "neighbours", "cosines", "layers"]
        return set(names[: {PROBABILITIES: 1, EMBEDDINGS: 4}.get(self.model)])

    @property
    def pretrained_name(self) -> str | None:
        """The timm model whose weights must be downloaded, if any."""
        return self.timm_name if self.pretrained else None


@dataclass(frozen=True, kw_only=True)
class Recipe(Architecture):
    optimizer: Literal["sgd", "adamw"] = define_setting("sgd", "AdamW is the default for fine-tuning a timm model.")
    recipe: Literal["one_cycle", "thesis"] = define_setting(
        "one_cycle",
        "`one_cycle`: the learning rate rises for a quarter of the steps and falls linearly, with Nesterov momentum. "
        "`thesis`: cosine decay, with plain momentum.",
    )
    lr: float = define_setting(0.4, "The peak learning rate. By default 0.1 under `thesis`, and 0.001 for AdamW.", gt=0)
    momentum: float = define_setting(0.9, "SGD's momentum.", ge=0, lt=1)
    weight_decay: float = define_setting(5e-4, "Weight decay, applied to every parameter.", ge=0)
    batch_size: int = define_setting(128, "Examples per step.", ge=2, le=2**20)
    augment: Literal["auto", "none", "crop", "crop_flip", "random_resized_crop"] = define_setting(
        "auto",
        "`auto` crops, and flips color images and the built-in datasets where that preserves the class. "
        "`random_resized_crop`, for photos, enlarges 8% to 100% of the area, and flips as `auto` does.",
    )
    loss: Literal["cross_entropy", "focal", "label_smoothing"] = define_setting("cross_entropy", "The training loss.")
    focal_gamma: float = define_setting(2.0, "The focal loss's exponent.", ge=0)
    smoothing: float = define_setting(
        0.05, "The probability mass that label smoothing spreads over all classes.", ge=0, lt=1
    )
    cosface: float = define_setting(
        0.0, "With a cosine head: the margin subtracted from the label's cosine.", ge=0, lt=1
    )
    arcface: float = define_setting(
        0.0, "With a cosine head: the margin added to the label's angle, in radians.", ge=0, lt=1
    )
    compile: bool | None = define_setting(
        None, "Use `torch.compile`. Default: on a GPU, for runs of 2,000 steps or more."
    )


@dataclass(frozen=True, kw_only=True)
class Training(Recipe):
    epochs: int = define_setting(100, "Passes over a member's training split.", ge=1, le=100_000)
    chance_forgetting: bool = define_setting(
        False, "Also count forgetting in a control model that is updated with shuffled gradients."
    )


@dataclass(frozen=True, kw_only=True)
class Extraction(Settings):
    pool: int | None = define_setting(
        4, "Average-pool feature maps to this side; null disables pooling.", ge=1, le=1024
    )
    input_margin: bool = define_setting(False, "Add the `input_margin` score, at one backward pass per example.")
    flipped_view: bool = define_setting(False, "Frozen only: average each embedding with that of the flipped image.")


@dataclass(frozen=True, kw_only=True)
class Probing(Settings):
    k: int = define_setting(30, "Neighbors in a k-NN probe.", ge=1, le=1000)
    exact_up_to: int = define_setting(
        60_000, "A CPU search among more examples than this is approximate.", ge=1000, le=10**10
    )
    knn_engine: KnnEngine = define_setting(
        "auto",
        "The library for the probes' search. `auto` is FAISS where that is installed for the device, else torch.",
    )
    class_vectors: Literal["mean", "easiest", "momentum"] = define_setting(
        "mean", "For `angular_gap`: class means, means of the 10 easiest by AUM, or a cosine head's averaged weights."
    )
    human_class_vectors: bool = define_setting(
        False, "Add `angular_gap_human`, from each class's 10 easiest by the votes."
    )


@dataclass(frozen=True, kw_only=True)
class Membership(Settings):
    members: int = define_setting(
        10, "Models in the ensemble: at least one cycle of ceil(1 / holdout).", ge=2, le=10_000
    )
    holdout: list[float] = define_setting(
        [0.2], "The fraction that a member holds out. Members cycle through the values of a list."
    )


@dataclass(frozen=True, kw_only=True)
class CustomScore(Settings):
    function: str = field(metadata=describe_field("`package.module:function`. It returns a value for each row."))
    high: Literal["hard", "easy"] = define_setting("hard", "What a higher value means.")
    rows: Literal["held_out", "training"] = define_setting("held_out", "The member's rows that the function scores.")
    code: str | None = define_setting(None, "Version string of the function. Default: a hash of its module's source.")


@dataclass(frozen=True, kw_only=True)
class Ensemble(Membership, Probing, Extraction, Training):
    calibration: Literal["nll", "brier", "classwise", "none"] = define_setting(
        "nll", "How held-out logits are scaled: one temperature by NLL or Brier score, or one per class."
    )
    scores: dict[str, CustomScore] = define_setting(
        {}, "[Custom per-member scores](extending.md): `package.module:function` by column name, or a list of them."
    )
    threads: int | None = define_setting(
        None, "Threads of a member's jobs. Default: the cores shared among members.", ge=1, le=4096
    )


@dataclass(frozen=True, kw_only=True)
class Schedule(Settings):
    schedule: str = define_setting(
        "paced", "A [built-in schedule](curricula.md), or a [custom](extending.md) `package.module:function`."
    )
    schedule_code: str | None = define_setting(
        None, "Version string of a custom schedule. Change it to retrain. Default: a hash of the module's source."
    )
    order: Literal["easy_first", "hard_first", "random"] = define_setting(
        "easy_first", "`random` is always run as well."
    )
    pacing: str = define_setting("linear", "`linear`, `quad`, `root`, `exp`, `log` or `step`.")
    a: float = define_setting(0.8, "The fraction of the steps after which all examples are included.", ge=0, le=1000)
    b: float = define_setting(0.2, "The fraction of the examples included at the start.", ge=0, le=1)
    shuffle: bool = define_setting(True, "`paced`: sample from the pool at random, instead of in order.")
    discrete: bool = define_setting(False, "`class_balanced`: grow the pool one bucket at a time.")
    buckets: int = define_setting(20, "The number of equal buckets into which the order is divided.", ge=1, le=10**6)
    bucket_epochs: int | None = define_setting(
        None, "Add a bucket early, after this many passes over the pool.", ge=1, le=100_000
    )
    stagnation: float | None = define_setting(
        None, "Add a bucket early, when a pass lowers the loss by less than this fraction.", ge=0, lt=1
    )
    keep: float = define_setting(0.7, "`prune`: the fraction of the order that is kept.", gt=0, le=1)
    weighting: Literal["hard", "linear", "log", "mixture"] = define_setting("hard", "The self-paced weight of a loss.")
    aging: Literal["linear", "geometric"] = define_setting("linear", "How the self-paced age grows.")
    final_age: float = define_setting(20.0, "The age after a fraction `a` of the steps.", gt=0)
    mu: float = define_setting(1.0, "`self_paced_curriculum`: how much the rank adds to the loss.", ge=0)
    rho: float = define_setting(0.05, "`sam`: the radius of the neighborhood.", gt=0)


@dataclass(frozen=True, kw_only=True)
class Student(Schedule, Recipe):
    score: str = define_setting("difficulty", "A column of `scores.parquet`, or `depth_2d`.")
    steps: int = define_setting(20_000, "Training steps of every arm.", ge=1, le=MAX_STEPS)


@dataclass(frozen=True, kw_only=True)
class Repeats(Settings):
    seeds: int = define_setting(3, "Final runs of each arm. A significance test needs three.", ge=1, le=1000)
    search_seeds: int = define_setting(
        1, "Runs of each cell of a grid, on other seeds than the final runs'.", ge=1, le=1000
    )
    shares: list[float] = define_setting(
        [], "Fractions of the data to train on, to find the smallest that is sufficient."
    )
    margin: float = define_setting(0.01, "With `shares`: the non-inferiority margin, in accuracy.", gt=0, lt=1)


@dataclass(frozen=True, kw_only=True)
class Curriculum(Repeats):
    cells: list[Student]


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Settings):
    data: str = field(metadata=describe_field("A path or a built-in dataset: see [Data](data.md)."))
    labels_from: str | None = define_setting(
        None, "A [label file](prediction.md#reading-the-labels-back), or `folders` for a directory's top directories."
    )
    label_column: str | None = define_setting(
        None, "The label column of a table or Parquet file. Default: detected by name."
    )
    split: str | None = define_setting(
        None, "The [split](data.md#splits) to score, or `all`. Default: the training split."
    )


@dataclass(frozen=True, kw_only=True)
class ResizePolicy(Settings):
    """How images are resized and grouped. It is derived from the models, and is stored under these field names."""

    largest: int = 160  # the maximum side in pixels, unless `image_size` is set
    crop: bool = False  # crop to the center, as in studies of format 1
    copies: bool = False  # group near-duplicates by their pixels, before members are trained


@dataclass(frozen=True, kw_only=True)
class DatasetSettings(ReadOptions):
    image_size: int | None = define_setting(
        None,
        "Images are stored at this side. Default: their longer side, at most 160 or the models' largest input.",
        ge=1,
        le=4096,
    )
    limit: int | None = define_setting(None, "Use a seeded, stratified sample of this many examples.", ge=4, le=10**10)
    label_noise: float = define_setting(0.0, "The fraction of labels flipped to another class.", ge=0, lt=1)
    held_out: bool = define_setting(
        False, "Accept `probabilities` that match every label, since they are truly held out."
    )
    group_duplicates: bool = define_setting(True, "Keep exact and near-duplicates on one side of every split.")
    seed: int = define_setting(
        0, "The seed of sampling, label noise, splits, weights and tie-breaking.", ge=0, le=2**64
    )


@dataclass(frozen=True, kw_only=True)
class AuxiliaryData(Settings):
    test: str | None = define_setting(None, "The test set, which curricula need. Built-in datasets include one.")
    against: str | None = define_setting(None, "Another dataset, labeled or not, to search for leaks.")
    human: str | None = define_setting(
        None, "Annotators' votes: counts (`.npy`) or a table of `id`, `vote` and optionally `count`."
    )
    annotations: str | None = define_setting(
        None, "A table of `id`, `annotator` and `label`, to [combine](annotations.md) into consensus labels and flags."
    )
    extra_scores: str | None = define_setting(None, "A CSV of `id` and your own scores, to correlate and to order by.")
    extra_easy: list[str] = define_setting(
        [], "The extra scores in which higher is easier. In the others it is harder."
    )


@dataclass(frozen=True, kw_only=True)
class Study(AuxiliaryData, DatasetSettings):
    ensembles: dict[str, Ensemble] = field(
        metadata=describe_field("By name. The first one's columns have no prefix. Optional for an `.npz` of arrays.")
    )
    curricula: dict[str, Curriculum] = define_setting({}, "By name. A list in any field spans a grid.")
    decisions: str | None = define_setting(None, "A [decisions file](decisions.md). The study stores its decisions.")
    allow_new_classes: bool = define_setting(False, "Let a `relabel` in `decisions` name a class that the data lacks.")
    second_opinion: str | None = define_setting(
        None, "A large frozen `timm/NAME` that rescores the candidate label errors."
    )
    second_opinion_size: int = define_setting(126, "That model's input size.", ge=1, le=1024)
    keep_features: bool = define_setting(False, "Keep each member's `features.parquet`.")
    deterministic: bool = define_setting(
        False, "Reproducible results on a GPU, at some cost in speed. A CPU's always are."
    )

    @property
    def students(self) -> list[Student]:
        return [cell for curriculum in self.curricula.values() for cell in curriculum.cells]

    @property
    def rescoring_model(self) -> Architecture | None:
        """The model that `second_opinion` names."""
        model = self.second_opinion
        return Architecture(model=model, size=self.second_opinion_size, frozen=True) if model else None

    @property
    def models(self) -> list[Architecture]:
        return [*self.ensembles.values(), *self.students, *filter(None, [self.rescoring_model])]


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    run: list[str] = define_setting([], "The studies that the default target builds. Default: all.")
    results: str = define_setting("results", "The directory that holds one directory per study.")
    jobs_per_gpu: int = define_setting(2, "Outside Slurm: jobs that share a GPU.", ge=1, le=1024)
    members_per_job: int | None = define_setting(
        None, "Members or students that one job trains. Default: from the cores, the GPUs and the time.", ge=1, le=32
    )
    cuda_graphs: bool = define_setting(
        False, "Train a group's models at once on a GPU, each step as one CUDA graph. [Unmeasured](gpu.md#cuda-graphs)."
    )
    studies: dict[str, Study] = field(metadata=describe_field("By name."))
