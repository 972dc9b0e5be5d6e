"""GPU checks of features, embeddings, the k-NN search, issue detection and subset selection."""

import tempfile
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from synthetic_data import CPU, generate_dataset, write_prepared_dataset
from training_runs import build_network_and_dataset

from deepcurl.config.schema import Architecture, Extraction, Membership, Probing, Training, select_fields
from deepcurl.curricula.subset_selection import Candidates, select_by_coverage
from deepcurl.data.splits import Split
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.jobs import ensembles, frozen, issues
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes import features
from deepcurl.probes.embeddings import l2_normalize
from deepcurl.probes.frozen_features import compute_module_embeddings, iterate_backbone_layers
from deepcurl.probes.knn import engines, torch_index
from deepcurl.probes.knn.neighbors import find_nearest_neighbors
from deepcurl.training import device as torch_device
from deepcurl.utils.files import write_json
from deepcurl.utils.parquet import read_arrays, write_table
from deepcurl.utils.tasks import run_to_completion


def compute_row_cosines(actual, expected):
    return (l2_normalize(np.atleast_2d(actual)) * l2_normalize(np.atleast_2d(expected))).sum(1)


def count_gpu_allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def list_cache_keys(data):
    return [f"{row:032x}" for row in data.ids]


def check_probes_from_memory_equal_probes_from_parquet(scale):
    data, training, extraction = scale.data, replace(scale.training, epochs=1), Extraction(input_margin=True)
    with tempfile.TemporaryDirectory() as directory:
        context = JobContext(StudyPaths(directory), notify=lambda line: None)
        write_prepared_dataset(context.paths.data, data)
        split = Split.from_member(0, 0, [0.2])
        run_to_completion(
            ensembles.train_ensemble_member(context, "net", training, split, deterministic=False, twin=None)
        )
        arguments = context, "net", 0, select_fields(Architecture, training), extraction
        ensembles.extract_member_features(*arguments)
        paths, tables = context.paths.get_ensemble("net").get_member(0), []
        for keep, budget in ((True, 2**30), (False, 2**30), (False, 600 * len(data))):  # the last takes several passes
            with (
                patch.object(features, "get_memory_budget", return_value=budget),
                patch.object(features, "MAX_HOST_FEATURE_BYTES", budget),
            ):
                ensembles.probe_member(*arguments, Probing(), keep)
            tables.append([read_arrays(paths.neighbours), read_arrays(paths.cosines)])
        np.testing.assert_equal(tables[1:], [tables[0]] * 2)


def check_features_match_the_cpu(scale):
    data = generate_dataset(40, scale.image_size)

    def extract_first_chunk(recipe, extraction, device, precision):
        network, dataset = build_network_and_dataset(recipe, data, device)
        return next(features.extract_features(network, dataset, extraction, precision, lambda fraction: None))

    for recipe, extraction in (
        (scale.training, Extraction(input_margin=True)),
        (Training(model="timm/resnet10t", pretrained=False, frozen=True, size=32), Extraction(flipped_view=True)),
    ):
        actual = extract_first_chunk(recipe, extraction, scale.device, "auto")
        expected = extract_first_chunk(recipe, extraction, CPU, "float32")
        assert actual.keys() == expected.keys()
        for name in actual:
            cosines = compute_row_cosines(actual[name], expected[name])
            assert cosines.min() > 0.99, f"{recipe.model}, {name}: a cosine of {cosines.min():.3f}"


def check_backbone_embeddings_match_the_cpu_and_are_cached(scale):
    """The presets' backbones and the rescoring model use this path."""
    data, progress_events = generate_dataset(40, scale.image_size), []
    model = Architecture(model="timm/vit_tiny_patch16_224", pretrained=False, frozen=True, size=32)

    def compute_embeddings(device):
        keys, extraction = list_cache_keys(data), Extraction(pool=1)
        chunks = iterate_backbone_layers(data, keys, model, extraction, None, device, 0, progress_events.append)
        return np.concatenate([chunk["embedding"] for chunk in chunks])

    expected, actual = compute_embeddings(CPU), compute_embeddings(scale.device)
    assert compute_row_cosines(actual, expected).min() > 0.99
    progress_events.clear()
    np.testing.assert_array_equal(compute_embeddings(scale.device), actual)
    assert not progress_events


def check_a_custom_module_runs_on_the_gpu_and_is_left_on_the_cpu(scale):
    data, device_types = generate_dataset(40, scale.image_size), set()
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3))
    with torch.no_grad():
        expected = module(torch.tensor(data.images).permute(0, 3, 1, 2) / 255).mean((2, 3))
    module.register_forward_hook(lambda _, inputs, output: device_types.add(output.device.type))
    actual = compute_module_embeddings(module, data.images, list_cache_keys(data), lambda fraction: None)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert device_types == {scale.device.type}
    assert next(module.parameters()).is_cpu


def check_the_search_finds_the_nearest_neighbors(scale):
    """Search with the vectors resident on the GPU, and with a memory budget of 0."""
    vectors = np.random.default_rng(0).normal(size=(40 * scale.batch_size, 256)).astype(np.float16)
    support = np.arange(0, len(vectors), 2)
    similarities = l2_normalize(vectors) @ l2_normalize(vectors).T
    np.fill_diagonal(similarities, -1)
    expected = -np.sort(-similarities[:, support], axis=1)[:, :30]
    for get_budget in (torch_device.get_memory_budget, lambda device: 0):
        with (
            patch.object(torch_device, "get_memory_budget", get_budget),
            patch.object(torch_index, "MAX_BLOCK_VALUES", 2**17),
        ):
            neighbors = find_nearest_neighbors(vectors, support, 30, len(vectors))
        np.testing.assert_allclose(np.take_along_axis(similarities, neighbors.rows, 1), expected, atol=1e-5)
    assert not scale.is_gpu or torch.cuda.max_memory_allocated() > vectors[support].nbytes


def check_the_careful_preset_detects_injected_issues(scale):
    """Inject a near-duplicate, a leak and label errors, and run the preset's jobs with randomly initialized models."""
    data, mislabeled_rows, rng = generate_dataset(200, 32), np.arange(0, 200, 41), np.random.default_rng(0)
    colors, textures = rng.uniform(50, 200, (10, 1, 1, 3)), rng.uniform(-40, 40, (200, 8, 8, 1))
    images, labels = (colors[data.labels] + textures).repeat(4, 1).repeat(4, 2).astype(np.uint8), data.labels.copy()
    labels[mislabeled_rows] = (labels[mislabeled_rows] + 1) % 10
    images[13] = images[3] + 1
    comparison_data = replace(generate_dataset(2, 32), images=np.stack([images[7] + 1, data.images[8]]))
    with tempfile.TemporaryDirectory() as directory:
        context = JobContext(paths := StudyPaths(directory))
        write_prepared_dataset(paths.data, replace(data, images=images, labels=labels))
        write_prepared_dataset(paths.get_comparison_set(0), comparison_data)
        write_table(paths.get_comparison_set(0).shared_groups, {"row": np.array([-1, -1])})
        write_json(paths.attached, {"others": ["against"]})
        write_table(paths.decided, {"label": labels, "action": [None] * len(labels)})
        model_settings = {"model": "timm/test_resnet", "pretrained": False, "frozen": True, "size": 32}
        model, extraction, membership = Architecture(**model_settings), Extraction(pool=1), Membership(members=5)
        rescoring_model = replace(model, model="timm/vit_tiny_patch16_224")
        for run_job, *arguments in [
            (frozen.extract_backbone_features, "small", model, extraction),
            (issues.build_knn_graph, "small", model, 30, 0.2, 60_000),
            (issues.detect_image_issues, {"small": model}, True),
            (issues.detect_leaks, {"small": model}, {"small": extraction}),
            (frozen.train_heads, "small", Training(**model_settings, epochs=10, batch_size=32), membership, 0),
            (frozen.probe_heads, "small", membership, Probing(), model),
            (issues.embed_rescoring_rows, rescoring_model, {"small": 5}),
        ]:
            previous_count = count_gpu_allocations()
            run_job(context, *arguments)
            if scale.is_gpu and run_job is not issues.detect_image_issues:
                assert count_gpu_allocations() > previous_count, f"{run_job.__name__} used no GPU"
        assert read_arrays(paths.survey)["first_copy"][13] == 3
        assert read_arrays(paths.leaks)["id"].tolist() == [7]
        assert (data.labels[read_arrays(paths.neighbours)["rows"][:, 0]] == data.labels).mean() > 0.9
        rescoring = read_arrays(paths.second_opinion)
        assert set(mislabeled_rows) <= set(rescoring["row"][rescoring["suspect"]])
        network, dataset = build_network_and_dataset(
            Training(**vars(rescoring_model)), replace(data, images=images), CPU
        )
        with torch.no_grad():
            expected = network.eval().embed_images(dataset.load_inputs(rescoring["row"])).numpy()
        assert compute_row_cosines(rescoring["embedding"], expected).min() > 0.99


def check_subset_selection_matches_the_cpu(scale):
    data = scale.data
    embeddings, empty_mask = l2_normalize(data.images.reshape(len(data), -1) - 128.0), np.zeros(len(data), bool)
    difficulty = data.ids.astype(float)
    candidates = Candidates(data.labels, difficulty, difficulty, embeddings, empty_mask, empty_mask, data.ids)
    expected = select_by_coverage(candidates, len(data) // 5, pretrained=False)
    with patch.object(engines, "MIN_GPU_MULTIPLICATIONS", 0):
        actual = select_by_coverage(candidates, len(data) // 5, pretrained=False)
    assert np.isin(actual, expected).mean() > 0.9
    assert not scale.is_gpu or count_gpu_allocations()


CHECKS = [
    check_probes_from_memory_equal_probes_from_parquet,
    check_features_match_the_cpu,
    check_backbone_embeddings_match_the_cpu_and_are_cached,
    check_a_custom_module_runs_on_the_gpu_and_is_left_on_the_cpu,
    check_the_search_finds_the_nearest_neighbors,
    check_the_careful_preset_detects_injected_issues,
    check_subset_selection_matches_the_cpu,
]
