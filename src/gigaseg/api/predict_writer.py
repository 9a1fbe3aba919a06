"""The locked outputs of one `predict` job: what it may replace, keeps, and writes last."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gigaseg.api.polygons import build_layer, check_layer
from gigaseg.api.predict_layers import LayerUpdate, open_traced_map
from gigaseg.api.predict_outputs import Outputs
from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.outputs import scratch_folder, writing
from gigaseg.core.reporter import Reporter
from gigaseg.inference.areas import areas_csv
from gigaseg.inference.manifest import Manifest, OutputRecord, Pins
from gigaseg.inference.map_folder import MapFolder
from gigaseg.inference.sheet_dependencies import SheetDependencies
from gigaseg.inference.sheet_files import BuildMap, Sheet, SheetFiles


class OutputWriter:
    """Create it under `lock_outputs`. Call `plan` before the prediction, and `finish` after it."""

    def __init__(
        self,
        outputs: Outputs,
        sheets: Sequence[Sheet],
        work_directories: Mapping[str, Path],
        manifest: Manifest | None,
        build: BuildMap,
        reporter: Reporter,
    ) -> None:
        """Raise if an existing file may not be replaced, as far as is known without the model."""
        self._outputs = outputs
        self._sheets = sheets
        self._work_directories = work_directories
        self._manifest = manifest
        self._reporter = reporter
        self._job_pins: Pins = {}
        directories = {
            option: MapFolder(path, option, outputs.overwrite, manifest)
            for option, path in work_directories.items()
        }
        # The markers of layers and tables are here too, so another --out does not own them.
        self._maps = directories["--out"]
        probabilities = directories.get("--probabilities")
        self.files = SheetFiles(
            outputs.classes, self._maps, probabilities, bool(outputs.polygons), build
        )
        for sheet in sheets:
            for directory, path in self.files.targets(sheet):
                directory.check_replaceable(path)
        for path, layer_sheets in outputs.group_by_layer(sheets).items():
            check_layer(path, [sheet.image for sheet in layer_sheets], "--polygons")
            self._maps.check_replaceable(path, "--polygons")
        if outputs.areas:
            self._maps.check_replaceable(outputs.areas, "--areas")
        for directory in directories.values():
            directory.clear_scratch()

    def plan(self, dependencies: SheetDependencies, input_targets: Iterable[Path]) -> set[Sheet]:
        """Refuse finished outputs of another job, and return the sheets that must be traced.

        Args:
            dependencies: The digests of this job.
            input_targets: The map of each input, including those that could not be opened.
        """
        self._job_pins = dependencies.job_pins
        map_names = {*map(self._outputs.get_map_name, input_targets)}
        for sheet in self._sheets:
            for directory, path in self.files.targets(sheet):
                if record := directory.get_finished_record(path):
                    pins = self._job_pins | {"input": dependencies.get_input_digest(sheet)}
                    _check_same_job(path, record, pins, map_names)
        areas_path = self._outputs.areas
        if areas_path and (record := self._maps.get_finished_record(areas_path)):
            _check_same_job(areas_path, record, self._job_pins, map_names)

        sheets_to_trace: set[Sheet] = set()
        for path, sheets in self._outputs.group_by_layer(self._sheets).items():
            if record := self._maps.get_finished_record(path):
                _check_same_job(path, record, self._compute_layer_pins(), map_names)
            groups: Iterable[Sequence[Sheet]] = [sheets]
            if self._maps.get_record(path):
                groups = self._plan_layer(
                    path, sheets, dependencies.get_pins
                ).traced_groups.values()
            sheets_to_trace.update(*groups)

        if repeated := [
            sheet.target
            for sheet in self._sheets
            if self._maps.get_finished_record(sheet.target)
            and not self.files.is_up_to_date(
                sheet, dependencies.get_pins(sheet), sheet in sheets_to_trace
            )
        ]:
            self._reporter.note(
                f"Predicting {len(repeated)} finished map(s) again, because an adjacent sheet "
                f"changed or their polygons or probabilities are missing: {some_of(repeated, 3)}."
            )
        return sheets_to_trace

    def finish(self, sheets: Sequence[Sheet], is_complete: bool) -> int:
        """Write the layers and the areas table, and return the number of polygons.

        Args:
            sheets: The sheets that have a map.
            is_complete: Whether no image failed. Otherwise the files that cover all the images
                are not written, and the job stays unfinished.
        """
        outputs = self._outputs
        records = {
            path: self._write_layer(path, layer_sheets)
            for path, layer_sheets in outputs.group_by_layer(sheets).items()
            if is_complete or path != outputs.polygons
        }
        polygon_count = sum(sum(record.feature_counts.values()) for record in records.values())
        if not is_complete:
            return polygon_count
        if outputs.areas:
            records[outputs.areas] = self._write_areas(outputs.areas, sheets)
        if self._manifest:
            self._update_manifest(self._manifest, sheets, records)
        self._maps.forget(records)
        for sheet in sheets:
            for directory, path in self.files.targets(sheet):
                directory.forget([path])
        return polygon_count

    def _plan_layer(
        self, path: Path, sheets: Sequence[Sheet], get_pins: Callable[[Sheet], Pins]
    ) -> LayerUpdate:
        def compute_group_digest(group: Sequence[Sheet]) -> str:
            members = [self._list_map_names(group), [*map(get_pins, group)]]
            return compute_digest([members, self._compute_layer_pins()])

        return LayerUpdate.plan(path, self._maps.get_record(path), sheets, compute_group_digest)

    def _write_layer(self, path: Path, sheets: Sequence[Sheet]) -> OutputRecord:
        from gigaseg.vector.layer_file import CopiedFeatures

        outputs = self._outputs
        update = self._plan_layer(path, sheets, self._get_map_pins)
        counts = {key: len(indices) for key, indices in update.copied_ranges.items()}
        record = OutputRecord(
            self._compute_layer_pins(), (), self._list_map_names(sheets), feature_counts=counts
        )
        if update.is_up_to_date:
            return record
        ranges = [indices for indices in update.copied_ranges.values() if indices]
        maps = [open_traced_map(group, self._maps) for group in update.traced_groups.values()]
        scratch_path = self._work_directories["--polygons"] / "building"
        with writing(path), scratch_folder(scratch_path) as scratch:
            layer = build_layer(
                path, scratch, maps, sheets[0].image, outputs.classes, outputs.tracing,
                self._reporter, CopiedFeatures(path, ranges) if ranges else None,
            )  # fmt: skip
            traced_counts = dict(zip(update.traced_groups, layer.feature_counts, strict=True))
            record = replace(record, feature_counts=counts | traced_counts)
            # Another program may have added a layer since the job started.
            check_layer(path, [], "--polygons")
            self._maps.publish_output(
                layer.path, path, record, layer.sidecar_suffixes, "--polygons"
            )
        self._reporter.progress("Tracing", 1)
        return record

    def _write_areas(self, path: Path, sheets: Sequence[Sheet]) -> OutputRecord:
        record = OutputRecord(self._job_pins, map_names=self._list_map_names(sheets))
        tables = dict(zip(record.map_names, map(self.files.areas, sheets), strict=True))
        content = areas_csv(tables, self._outputs.classes)
        scratch_path = self._work_directories["--areas"] / "building"
        with writing(path), scratch_folder(scratch_path) as scratch:
            if not (self._maps.get_record(path) and path.read_bytes() == content):
                (built := scratch / "areas.csv").write_bytes(content)
                self._maps.publish_output(built, path, record, option="--areas")
        return record

    def _update_manifest(
        self, manifest: Manifest, sheets: Sequence[Sheet], records: Mapping[Path, OutputRecord]
    ) -> None:
        map_records = {
            path: replace(record, areas=self.files.areas(sheet) if path == sheet.target else ())
            for sheet in sheets
            for directory, path in self.files.targets(sheet)
            if (record := directory.get_unfinished_record(path))
        }
        manifest.update({**map_records, **records})
        if conflicting := manifest.list_conflicting_maps(self._job_pins):
            self._reporter.warn(
                f"{self._outputs.out} also holds {len(conflicting)} map(s) of other images, from "
                f"another model or other settings: {some_of(conflicting, 3)}."
            )

    def _get_map_pins(self, sheet: Sheet) -> Pins:
        if not (record := self._maps.get_record(sheet.target)):
            raise GigasegError(f"{sheet.target} was modified or deleted during the job.")
        return record.pins

    def _compute_layer_pins(self) -> Pins:
        tracing = self._outputs.tracing
        class_indices = sorted(tracing.chosen(self._outputs.classes))
        options = [class_indices, float(tracing.min_area), tracing.simplify, tracing.square]
        return self._job_pins | {"polygon options": compute_digest(options)}

    def _list_map_names(self, sheets: Sequence[Sheet]) -> list[str]:
        return [self._outputs.get_map_name(sheet.target) for sheet in sheets]


def _check_same_job(path: Path, record: OutputRecord, pins: Pins, map_names: set[str]) -> None:
    """Raise unless the job only adds to the finished output `path`."""
    if changed := [key for key, digest in pins.items() if record.pins.get(key) != digest]:
        cause = f"the {' and the '.join(changed)} changed since it was written"
    elif missing := [name for name in record.map_names if name not in map_names]:
        cause = f"it covers {some_of(missing, 3)}, whose image(s) this input lacks"
    else:
        return
    raise GigasegError(
        f"{path} already exists, and {cause}. Move it away, name another output, or pass "
        "--overwrite to map all the images again."
    )
