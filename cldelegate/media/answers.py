"""What a model's outputs mean: classes, detections, a mask or an image, told apart by their shapes and labels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cldelegate.media.labels import Labels
from cldelegate.media.ports import Port, image_layout
from cldelegate.schema.metadata import Normalization

DEFAULT_TOP = 5
DEFAULT_THRESHOLD = 0.5
SMALLEST_PICTURE = 4  # rows and columns; smaller grids are keypoints and the like


@dataclass(frozen=True)
class Finding:
    """A class with its score. In a mask the score is the share of the pixels that it covers."""

    index: int
    label: str | None
    score: float
    box: tuple[float, ...] | None = None  # left, top, right, bottom, as fractions of the image


@dataclass(frozen=True)
class Answer:
    kind: str  # "classes", "detections", "mask" or "image"
    output: str
    findings: list[Finding] = field(default_factory=list)
    item: int = 0  # its place in the batch


@dataclass(frozen=True)
class Reading:
    """How to read a model's outputs."""

    ports: Sequence[Port]
    input_ports: Sequence[Port]
    labels: Labels | None = None  # for whichever outputs they fit
    packed_labels: Mapping[str, Labels] = field(default_factory=dict)  # from the metadata, by output
    class_count: Callable[[Port], int | None] = lambda port: None  # of an output that holds class numbers
    top: int | None = None
    threshold: float | None = None
    normalization: Normalization | None = None  # of input images, where the user gave one
    bgr: bool = False

    def answers(self, outputs: Mapping[str, np.ndarray], expect_pictures: bool = True) -> list[Answer]:
        """Unless pictures are expected, a grid with no labels is taken for features."""
        if detections := self._detections(outputs):
            return [detections]
        answers, misfits = [], []
        for port in self.ports:
            array, may_be_picture = outputs[port.name], expect_pictures or self.top or self._labels(port)
            try:
                answers += self._classes(port, array) or (self._picture(port, array) if may_be_picture else [])
            except ValueError as misfit:
                misfits.append(misfit)
        if not any(answer.findings for answer in answers):
            if misfits:
                raise misfits[0]
            if self.labels:
                raise ValueError(f"{self.labels.source}: no output of the model holds classes, detections or a mask")
        return answers

    def grid(self, port: Port, array: np.ndarray) -> np.ndarray | None:
        """The real values of the first item of a picture-shaped output, as [rows, columns, channels]."""
        source = next((source for source in self.input_ports if image_layout(source.shape)), None)
        layout = image_layout(source.shape) if source else None
        if array.ndim == 3 and array.shape[0] == 1:  # [1, rows, columns], or a sequence of vectors
            sides = (source.shape[layout.rows], source.shape[layout.columns]) if source and layout else (0, 1)
            if not _holds_class_numbers(port) and array.shape[1] * sides[1] != array.shape[2] * sides[0]:
                return None
            grid = array[0, ..., None]
        elif array.ndim in (3, 4) and len(array) and (array.ndim == 4 or (source and len(source.shape) == 3)):
            grid = array[0] if array.ndim == 4 else array
            if layout and layout.channels_first and grid.shape[2] > grid.shape[0]:
                grid = grid.transpose(1, 2, 0)
        else:
            return None
        return port.real(grid) if min(grid.shape[:2]) >= SMALLEST_PICTURE and grid.size else None

    def _labels(self, port: Port) -> Labels | None:
        return self.labels or self.packed_labels.get(port.name)

    def _namer(self, port: Port, count: int | None = None) -> Callable[[int], str | None]:
        labels = self._labels(port)
        if labels is None:
            return lambda index: None
        names = labels.for_classes(count or self.class_count(port))

        def name(index: int) -> str | None:
            if index not in names and index > max(names):
                raise ValueError(f"{labels.source}: it names {len(names)} classes, but the model found class {index}")
            return names.get(index)

        return name

    def _classes(self, port: Port, array: np.ndarray) -> list[Answer]:
        if not array.size or array.dtype.kind not in "iuf" or sum(length > 1 for length in array.shape[1:]) > 1:
            return []
        rows = port.real(array).reshape(len(array) if array.ndim > 1 else 1, -1)
        if not (self._labels(port) or self.top or (rows.shape[1] > 1 and _are_probabilities(rows))):
            return []
        if _holds_class_numbers(port) and rows.shape[1] == 1:
            name = self._namer(port)
            found = [[Finding(int(row[0]), name(int(row[0])), 1.0)] for row in rows]
        else:
            name = self._namer(port, rows.shape[1])
            best = np.argsort(-rows.astype(np.float64), kind="stable")[:, : self.top or DEFAULT_TOP].tolist()
            found = [[Finding(i, name(i), float(row[i])) for i in order] for row, order in zip(rows, best, strict=True)]
        return [Answer("classes", port.name, findings, item) for item, findings in enumerate(found)]

    def _picture(self, port: Port, array: np.ndarray) -> list[Answer]:
        grid = self.grid(port, array) if array.dtype.kind in "iuf" else None
        if grid is None:
            return []
        channels, labels = grid.shape[2], self._labels(port)
        numbers = (
            channels == 1 and _holds_class_numbers(port) and (port.dtype.itemsize > 1 or array.ndim == 3 or labels)
        )
        if not (labels or numbers) and (channels == 1 or (channels == 3 and not _are_probabilities(grid))):
            return [Answer("image", port.name)]
        indices, counts = np.unique(class_map(grid), return_counts=True)
        if numbers or channels > 1:
            name = self._namer(port, None if numbers else channels)
        elif labels and len(labels.lines) == 1:  # one score a pixel, and a name for the foreground alone
            name = {1: self._namer(port, 1)(0)}.get
        else:
            name = self._namer(port, 2)
        shares = sorted(zip((counts / counts.sum()).tolist(), indices.tolist(), strict=True), reverse=True)
        return [Answer("mask", port.name, [Finding(i, name(i), share) for share, i in shares[: self.top]])]

    def _detections(self, outputs: Mapping[str, np.ndarray]) -> Answer | None:
        """The four outputs of TFLite's detection post-processing, in whichever order the converter left them."""
        ports = sorted(self.ports, key=lambda port: outputs[port.name].ndim)
        arrays = [port.real(outputs[port.name]) for port in ports]
        slots = arrays[1].size if len(arrays) == 4 else 0
        if [array.shape for array in arrays] != [(1,), (1, slots), (1, slots), (1, slots, 4)]:
            return None
        count = int(np.clip(np.nan_to_num(arrays[0][0]), 0, slots))
        classes, scores, boxes = (array[0, :count] for array in arrays[1:])
        class_port = ports[1]
        if (classes % 1).any() or ports[2].metadata.label_file:
            classes, scores, class_port = scores, classes, ports[2]
        name = self._namer(class_port)
        boxes = boxes[:, ports[3].metadata.box_order or (1, 0, 3, 2)]
        threshold = (-np.inf if self.top else DEFAULT_THRESHOLD) if self.threshold is None else self.threshold
        findings = [
            Finding(int(classes[i]), name(int(classes[i])), float(scores[i]), tuple(boxes[i].tolist()))
            for i in np.argsort(-scores, kind="stable")[: self.top]
            if scores[i] >= threshold
        ]
        return Answer("detections", ports[3].name, findings)


def class_map(grid: np.ndarray) -> np.ndarray:
    """Each pixel's class, from scores for every class, from class numbers, or from one foreground score."""
    if grid.shape[2] > 1:
        return grid.argmax(axis=2)
    if grid.dtype.kind in "iu":
        return grid[..., 0]
    logits = grid.min() < -0.01 or grid.max() > 1.01
    return (grid[..., 0] > (0 if logits else 0.5)).astype(np.int32)


def _holds_class_numbers(port: Port) -> bool:
    return port.dtype.kind in "iu" and not port.scale


def _are_probabilities(scores: np.ndarray) -> bool:
    """With room for the many small scores that an 8-bit softmax rounds to zero."""
    slack = 0.5 if scores.shape[-1] > 100 else 0.05
    sums = scores.sum(axis=-1, dtype=np.float64)
    return bool(scores.min() >= 0 and ((sums > 1 - slack) & (sums < 1.05)).all())
