"""Each detector is compiled once, with no bounds, and compared with ONNX Runtime at three image sizes."""

import functools

import numpy as np
import onnxruntime
import pytest

from pictures import grey, picture

ANY_SIZES = [(192, 256), (301, 170), (97, 433)]
ALIGNED_SIZES = [(192, 256), (320, 160), (96, 448)]
SIZES = dict.fromkeys(["faster_rcnn", "mask_rcnn", "retinanet", "ssd", "fpn"], ANY_SIZES)
SIZES |= dict.fromkeys(["unet", "yolo"], ALIGNED_SIZES)
# That exporter refuses the detectors of torchvision.
DYNAMO = ["unet", "fpn", "yolo"]

# The largest error of a score, of a box's edge as a share of the picture, and of a map in relative L2.
MAX_ERROR = {"fp32": 1e-4, "tf32": 1e-2}
# TF32's rounding may put a score or an overlap on the other side of a threshold, which adds or drops a detection.
MAX_UNMATCHED = {"fp32": 0, "tf32": 0.1}


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    import detectors

    @functools.cache
    def exported(name, exporter):
        path = tmp_path_factory.mktemp(f"{name}-{exporter}", numbered=False) / "model.onnx"
        detectors.export(name, exporter, path)
        return path

    return exported


def run_reference(path, sizes):
    """The last picture is grey."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    images = [*(picture(*size) for size in sizes), grey(*sizes[1])]
    if len(session.get_inputs()[0].shape) == 4:
        images = [image[None] for image in images]
    return [(image, session.run(None, {"image": image})) for image in images]


def relative_error(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def count_unmatched(actual, expected, side, tolerance):
    """Of the longer list. Detections whose scores nearly tie may come in either order."""
    spare, matched = list(zip(*actual)), 0
    for box, label, score, *mask in zip(*expected):
        for i, (other_box, other_label, other_score, *other_mask) in enumerate(spare):
            if other_label == label and max(abs(other_score - score), *abs(other_box - box) / side) <= tolerance:
                # A mask is pasted at its box's whole pixels.
                is_same_place = np.array_equal(*(pasted_at(each) for each in (box, other_box)))
                matched += not (mask and is_same_place) or relative_error(other_mask, mask) <= 10 * tolerance
                del spare[i]
                break
    return max(len(actual[0]), len(expected[0])) - matched


def pasted_at(box):
    """torchvision pads a mask of 28 x 28 by a pixel on each side."""
    centre, half = (box[2:] + box[:2]) / 2, (box[2:] - box[:2]) / 2 * np.float32(30 / 28)
    return np.trunc([centre - half, centre + half])


@pytest.mark.parametrize("precision", MAX_ERROR)
@pytest.mark.parametrize(
    ("name", "exporter"), [*((name, "torchscript") for name in SIZES), *((name, "dynamo") for name in DYNAMO)]
)
def test_detector(export, name, exporter, precision, stage):
    if precision == "tf32" and stage.device == "cpu":
        pytest.skip("only a GPU has TF32")
    path = export(name, exporter)
    runs = stage.expect(run_reference, path, SIZES[name])
    is_default = precision == "tf32" or stage.device == "cpu"
    session = stage.load(path) if is_default else stage.load(path, precision=precision)
    for image, expected in runs:
        actual = session.run(None, {"image": image})
        if name in ("unet", "fpn"):
            assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
            assert max(map(relative_error, actual, expected)) <= MAX_ERROR[precision]
            continue
        assert [(y.dtype, y.shape[1:]) for y in actual] == [(y.dtype, y.shape[1:]) for y in expected]
        assert np.all(np.diff(actual[2]) <= 0)
        count = len(expected[0])
        assert count == 0 if image is runs[-1][0] else count >= 20
        unmatched = count_unmatched(actual, expected, max(image.shape), MAX_ERROR[precision])
        print(f"{image.shape}: {count} detections, {unmatched} unmatched")
        assert unmatched <= MAX_UNMATCHED[precision] * count
