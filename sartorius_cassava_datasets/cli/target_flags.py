"""The flags of `scd create` that describe the targets, and the readers that they stand for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.column_patterns import column_regex
from sartorius_cassava_datasets.creation.readers import run_order
from sartorius_cassava_datasets.creation.readers.box_table_reader import Boxes
from sartorius_cassava_datasets.creation.readers.coco_reader import Coco
from sartorius_cassava_datasets.creation.readers.label_readers import Label, MultiLabel
from sartorius_cassava_datasets.creation.readers.mask_reader import MaskFiles
from sartorius_cassava_datasets.creation.readers.runs_reader import Runs
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader
from sartorius_cassava_datasets.creation.readers.value_reader import Value
from sartorius_cassava_datasets.creation.readers.voc_reader import Voc
from sartorius_cassava_datasets.creation.readers.yolo_reader import Yolo
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import UsageError

Text = str | None
Texts = list[str] | None


@dataclasses.dataclass(frozen=True)
class TargetFlags:
    """The flags that describe the targets."""

    label: Texts
    labels: Texts
    label_folders: bool
    multi_label: Texts
    multi_labels: Texts
    separator: Text
    classes: Text
    classes_of: Texts
    value: Texts
    value_by: Text
    allow_missing_rows: bool
    mask_files: Text
    ignore: Text
    background: Text
    runs: Text
    order: Text
    run_classes: Text
    no_check_order: bool
    unlisted: Text
    show_run_orders: Text
    instances: bool
    coco: Texts
    crowds: bool | None
    repeats: Text
    coco_boxes: bool | None
    boxes: Texts
    box_format: Text
    box_classes: Text
    box_fractions: bool
    no_check_format: bool
    voc: Text
    yolo: Text
    relative_runs: bool | None = None
    label_by: Text = None

    def name_a_label(self) -> bool:
        return bool(self.label or self.label_folders or self.multi_label)

    def name_a_target(self) -> bool:
        shapes = (self.mask_files, self.runs, self.coco, self.boxes, self.voc, self.yolo)
        return self.name_a_label() or any((self.labels, self.multi_labels, self.value, *shapes))

    def file_readers(self) -> list[TargetReader]:
        """The readers whose files may say where the images are."""
        readers: list[TargetReader] = []
        if self.voc:
            readers.append(Voc(self.voc, self.classes, self.unlisted))
        if self.yolo:
            readers.append(Yolo(self.yolo, self.classes, self.unlisted))
        return readers

    def check(self, has_table: bool) -> None:
        """Refuses a flag that means nothing without another."""
        box_files = self.voc or self.yolo
        may_lack_rows = self.runs or self.boxes or box_files
        for flag, is_given, needed, has_needed in (
            ("--run-order", self.order, "--runs", self.runs),
            ("--run-classes", self.run_classes, "--runs", self.runs),
            ("--show-run-orders", self.show_run_orders, "--runs", self.runs),
            ("--no-check-order", self.no_check_order, "--runs", self.runs),
            ("--unlisted", self.unlisted, "--runs, --boxes, --voc or --yolo", may_lack_rows),
            (
                "--classes-of",
                self.classes_of,
                "--labels or --multi-labels",
                self.labels or self.multi_labels,
            ),
            (
                "--relative-runs or --absolute-runs",
                self.relative_runs is not None,
                "--runs",
                self.runs,
            ),
            ("--label-by", self.label_by, "--multi-label", self.multi_label),
            ("--value-by", self.value_by, "--value", self.value),
            ("--allow-missing-rows", self.allow_missing_rows, "--value-by", self.value_by),
            ("--box-format", self.box_format, "--boxes", self.boxes),
            ("--box-classes", self.box_classes, "--boxes", self.boxes),
            ("--box-fractions", self.box_fractions, "--boxes", self.boxes),
            ("--no-check-format", self.no_check_format, "--boxes", self.boxes),
            ("--coco-boxes or --coco-masks", self.coco_boxes is not None, "--coco", self.coco),
            ("--ignore", self.ignore, "--mask-files", self.mask_files),
            ("--background", self.background, "--mask-files", self.mask_files),
            ("--crowds or --no-crowds", self.crowds is not None, "--coco", self.coco),
            ("--repeats", self.repeats, "--coco", self.coco),
            ("--runs", self.runs, "--table", has_table),
            ("--instances", self.instances, "--runs or --mask-files", self.runs or self.mask_files),
            ("--separator", self.separator, "--multi-label", self.multi_label or self.multi_labels),
            (
                "--classes",
                self.classes,
                "a label, --voc or --yolo",
                self.name_a_label() or box_files or self.labels or self.multi_labels,
            ),
        ):
            if is_given and not has_needed:
                raise UsageError(f"{flag} needs {needed}.")

    def readers(self, inputs: SourceImages) -> list[TargetReader]:
        """The targets' readers. The first is the dataset's target, so shapes come before labels."""
        if self.runs and not self.order:
            raise _no_run_order(inputs.with_column(self.runs), self.runs)
        readers = self.file_readers()
        if self.boxes:
            readers.append(self._box_reader(column_names(self.boxes, inputs)))
        if self.coco:
            readers.append(Coco(self.coco, self.crowds, self.repeats, self.coco_boxes))
        if self.mask_files:
            readers.append(MaskFiles(self.mask_files, self.instances, self.ignore, self.background))
        if self.runs and self.order:
            runs = Runs(
                self.runs,
                self.order,
                classes=self.run_classes,
                instances=self.instances,
                unlisted=self.unlisted,
                check_order=not self.no_check_order,
                relative=self.relative_runs,
            )
            readers.append(runs)
        labels = _target_columns(self.labels or [], inputs)
        multi_labels = _target_columns(self.multi_labels or [], inputs)
        files = self._class_files([*labels, *multi_labels])
        shared = None if self.name_a_label() or self.voc or self.yolo else self.classes
        readers += [
            MultiLabel(name, self.separator or " ", files.get(name, shared))
            for name in multi_labels
        ]
        if self.multi_label:
            columns = _target_columns(self.multi_label, inputs)
            column = columns if len(columns) > 1 else columns[0]
            readers.append(MultiLabel(column, self.separator or " ", self.classes, self.label_by))
        if self.value:
            columns = _target_columns(self.value, inputs)
            column = columns if len(columns) > 1 else columns[0]
            readers.append(Value(column, self.value_by, self.allow_missing_rows))
        readers += [Label(name, files.get(name, shared)) for name in labels]
        if self.label:
            classes = None if self.multi_label else self.classes
            readers.append(Label(_target_columns(self.label, inputs), classes))
        if self.label_folders:
            readers.append(Label(None, self.classes))
        return readers

    def _class_files(self, columns: Sequence[str]) -> dict[str, str]:
        files = {}
        for text in self.classes_of or ():
            column, _, file = text.partition("=")
            if column not in columns or not file:
                raise UsageError(
                    f"--classes-of takes a label's column and a file, as {columns[0]}=classes.txt."
                )
            files[column] = file
        return files

    def _box_reader(self, columns: Sequence[str]) -> Boxes:
        return Boxes(
            columns,
            self.box_format,
            classes=self.box_classes,
            fractions=self.box_fractions,
            unlisted=self.unlisted,
            check_format=not self.no_check_format,
        )


def column_names(texts: Sequence[str], inputs: SourceImages) -> list[str]:
    """The columns that flags name. Commas separate them, unless one has that very name."""
    names = []
    for text in texts:
        is_one = "," not in text or (inputs.arguments.has_table and text in inputs.header)
        names += [text] if is_one else text.split(",")
    return [name.strip() for name in names]


def _target_columns(texts: Sequence[str], inputs: SourceImages) -> list[str]:
    """As `column_names`, where a `*` stands for any text unless a column has that very name."""
    columns = []
    for name in column_names(texts, inputs):
        if "*" not in name or not inputs.arguments.has_table or name in inputs.header:
            columns.append(name)
            continue
        ids, regex = (inputs.id_column, inputs.arguments.id), column_regex(name)
        columns += [c for c in inputs.header if regex.fullmatch(c) and c not in ids] or [name]
    return columns


def _no_run_order(inputs: SourceImages, column: str) -> UsageError:
    likelier = run_order.likelier_order(inputs, column)
    hint = f" It seems to be {likelier[0]}: {likelier[1]}." if likelier else ""
    return UsageError(
        f"--runs needs --run-order rows or --run-order columns.{hint} "
        "--show-run-orders FILE.png draws both, side by side."
    )
