"""From a task to buckets that are ready, before any machine is paid for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from skyiac.changes.policy import Policy
from skyiac.clouds import RENTED
from skyiac.clouds.stores import get_store
from skyiac.clouds.stores.settings import Credentials
from skyiac.core import held_buckets
from skyiac.core.buckets import Bucket, BucketUse, Location
from skyiac.core.errors import InputError, SkyiacError
from skyiac.core.events import Change, Notice, OnEvent, Plan
from skyiac.core.model import Cluster, ClusterSpec
from skyiac.core.text import plural
from skyiac.engine.plugins import sdk_version
from skyiac.engine.rendering import render_all
from skyiac.storage import bucket_stacks, uploads
from skyiac.storage.choosing import Chooser, Chosen, NoWayError
from skyiac.storage.hiding import Hiding
from skyiac.storage.reaching import Reach
from skyiac.storage.survey import LiveSurvey, Survey
from skyiac.storage.wanted_buckets import MayLetGo, WantedBuckets, never
from skyiac.task.buckets import BucketAsk, asks_of
from skyiac.task.model import Task

_HIDDEN = (
    "A secret is part of a bucket's name or path. It is left out of these messages, "
    "but not of the state, the process list, or what other commands print."
)


class Preparation(WantedBuckets):
    """With `is_only_planned` it reads no credentials for nodes, and a name may still lack its variables."""

    def __init__(
        self,
        task: Task,
        survey: Survey,
        policy: Policy,
        on_event: OnEvent,
        may_let_go: MayLetGo = never,
        *,
        is_only_planned: bool = False,
    ) -> None:
        super().__init__(survey.workspace, may_let_go)
        self._asks, self._survey, self._policy = asks_of(task), survey, policy
        self._is_only_planned = is_only_planned
        self._hiding = Hiding(task.secrets, repr(task.remote_mounts))
        if is_only_planned:  # which can do without a secret's value
            self._asks = self._hiding.hidden(self._asks)
        self._on_event = self._hiding.events(on_event)
        self.chosen: list[Chosen] = []
        self.reaches: dict[str, Reach] = {}  # by cloud, the first choice first
        self.passed_over: dict[str, NoWayError] = {}
        self._is_announced = self._is_provided = False
        self._files: set[Location] = set()

    def choose(self, spec: ClusterSpec, current: Cluster | None) -> ClusterSpec:
        with self._hiding.errors():
            self._choose(spec, current)
        able = tuple(one for one in spec.placements if one.cloud in self.reaches)
        return replace(spec, cloud=able[0].cloud, region=able[0].region, placements=able) if able else spec

    @property
    def changes_stacks(self) -> bool:
        return any(one.new or one.is_to_be_kept for one in self.chosen)

    @property
    def new(self) -> list[Chosen]:
        return [one for one in self.chosen if one.new]

    @property
    def temporary(self) -> list[Bucket]:
        return [one.bucket for one in self.chosen if one.is_temporary]

    def resources(self) -> list[list[dict[str, Any]]]:
        """Of each new bucket, from its program under mocks."""
        requests = []
        for one in self.new:
            spec = bucket_stacks.spec_of(one.bucket, one.maker)
            if spec.cloud in RENTED and (plugin := RENTED[spec.cloud].plugin):
                sdk_version(plugin)
            record = {"isTemporary": one.is_temporary}
            requests.append(
                {"name": spec.stack_name, "spec": spec.to_data(), "lookups": one.new, "record": record}
            )
        return render_all(self.workspace, requests) if requests else []

    def in_words(self, chosen: Chosen) -> str:
        """Of a new bucket."""
        region = (chosen.new or {}).get("region")
        user = self.lasts_as_long_as
        fate = f"deleted with the {user}" if chosen.is_temporary else f"kept when the {user} goes"
        protection = self._survey.service(chosen.maker, self._first.place).protection
        return f"a new bucket{f' in {region}' * bool(region)}, {protection}, {fate}"

    def remarks(self) -> list[Notice]:
        warnings = [text for one in self.chosen for text in one.warnings]
        warnings += [_HIDDEN] * bool(self._hiding.secrets)
        warnings += [text for reach in self.reaches.values() for text in reach.warnings]
        notes = [text for reach in self.reaches.values() for text in reach.notes]
        notes += [f"{cloud} is left out. {e.message} {e.hint}" for cloud, e in self.passed_over.items()]
        found = [*(Notice(text, is_warning=True) for text in warnings), *map(Notice, notes)]
        return list(dict.fromkeys(found))

    def announce(self, with_resources: bool) -> str:
        self._is_announced = True
        with self._hiding.errors():
            rendered = self.resources() if with_resources else []
        for one in () if with_resources else self.new:
            self._on_event(Notice(f"{one.bucket}: {self.in_words(one)}."))
        for one, resources in zip(self.new, rendered, strict=False):
            changes = [Change("create", r["type"], r["name"]) for r in resources if is_worth_showing(r)]
            self._on_event(Plan(str(one.bucket), self.in_words(one), changes))
        for ask, use in self._uploads() if with_resources else ():
            self._on_event(Notice(f"The `source` of {ask.target} is uploaded to {use.location}."))
        for remark in self.remarks():
            self._on_event(remark)
        return f", and make {plural(len(self.new), 'bucket')}" * bool(self.new)

    def provide(self) -> None:
        if self._is_provided:
            return
        if not self._is_announced:
            self.announce(with_resources=False)
        with self._hiding.errors():
            for one in (one for one in self.chosen if one.new or one.is_to_be_kept):
                with bucket_stacks.changing(self.workspace, one.bucket, self._on_event) as stack:
                    if one.new:
                        stack.make(one.maker, one.new, one.is_temporary)
                    if not one.is_temporary:
                        stack.keep()
            self._try_credentials(self._first)
            for ask, use in self._uploads():
                sources = ask.sources if isinstance(ask.sources, tuple) else [ask.sources]
                is_list = isinstance(ask.sources, tuple)
                uploads.upload(self.workspace, sources, use.location, self._on_event, keeps_names=is_list)
            self._check_paths(self.chosen)
        self._is_provided = True

    def uses(self, taken: ClusterSpec) -> tuple[BucketUse, ...]:
        self.provide()
        found = {use.target: use for use in self.reaches[taken.cloud].uses}
        uses = (found[ask.target] for ask in self._asks)
        return tuple(use._replace(is_file=use.location in self._files) for use in uses)

    def _needed_on(self, taken: ClusterSpec) -> list[held_buckets.HeldBucket]:
        return self.reaches[taken.cloud].held

    @property
    def _first(self) -> Reach:
        return next(iter(self.reaches.values()))

    def _choose(self, spec: ClusterSpec, current: Cluster | None) -> None:
        """The buckets are chosen for the first cloud that can have them, and the others must reach those."""
        if not self._is_only_planned and (ask := next((ask for ask in self._asks if ask.is_open), None)):
            raise InputError(
                f"The bucket for {ask.target} has a `$` in its name, from a variable that has no value.",
                "Give it one under `envs`, or with --env.",
            )
        keys = {one.cloud: one.key for one in reversed(spec.placements)}
        clouds = list(dict.fromkeys(one.cloud for one in spec.placements)) or [spec.cloud]
        held = held_buckets.parse(self._held_by(current))
        self.chosen, self.reaches, self.passed_over = [], {}, {}
        for cloud in clouds:
            place = spec.narrowed(keys.get(cloud))
            try:
                chosen = self.chosen or Chooser(self._survey, self._policy, place, clouds, held).choose(
                    self._asks
                )
                reach = Reach(self._survey, place, current.id if current else None, held).of(chosen)
                self._read_credentials(reach)
                self.chosen, self.reaches[cloud] = chosen, reach
            except NoWayError as error:
                self.passed_over[cloud] = error
        if not self.reaches:
            raise self.passed_over[clouds[0]]
        if not self._is_only_planned:
            self._check_paths([one for one in self.chosen if not one.new and not _has_sources(one)])

    def _read_credentials(self, reach: Reach) -> None:
        environ, config = self.workspace.environ, self.workspace.config
        for use in () if self._is_only_planned else reach.with_credentials:
            try:
                get_store(use.location.bucket.store, config).node_remote(
                    use, reach.place.cloud, environ, config
                )
            except SkyiacError as error:
                raise NoWayError(error.message, error.hint) from error

    def _try_credentials(self, reach: Reach) -> None:
        """From here, so that keys which are wrong cost no machine."""
        environ, config = self.workspace.environ, self.workspace.config
        for bucket, path in dict.fromkeys(use.location for use in reach.with_credentials):
            store = get_store(bucket.store, config)
            if not isinstance(named := store.settings.node_credentials, Credentials):
                continue
            store.settings = store.settings._replace(credentials=named)
            try:
                cause = (
                    "" if store.look_up(bucket, environ, config, path).is_readable else "Access is denied."
                )
            except SkyiacError as error:
                cause = error.message
            if cause:
                raise InputError(
                    f"The credentials for the nodes cannot read {bucket}. {cause}",
                    f"Check `storage.{bucket.store}.node_credentials` in {config.path}.",
                )

    def _check_paths(self, buckets: list[Chosen]) -> None:
        """A folder that is mounted to be written need not exist yet."""
        assert isinstance(self._survey, LiveSurvey)
        for _, use in (entry for one in buckets for entry in one.uses if entry[1].location.path):
            kind = self._survey.kind_at(use.location)
            if kind is None and use.is_read_only:
                raise InputError(
                    f"There is nothing at {use.location}, which {use.target} is to come from.",
                    "Check the URL.",
                )
            if kind == "file" and use.mode != "COPY":
                raise InputError(
                    f"{use.location} is a file, and only a folder can be mounted at {use.target}.",
                    "Set `mode: COPY`, or name the folder that it is in.",
                )
            if kind == "file":
                self._files.add(use.location)

    def _uploads(self) -> Iterator[tuple[BucketAsk, BucketUse]]:
        entries = (entry for one in self.chosen for entry in one.uses if entry[0].sources)
        return iter({(ask.sources, use.location): (ask, use) for ask, use in entries}.values())


def is_worth_showing(resource: dict[str, Any]) -> bool:
    return not resource["type"].startswith(("pulumi:", "skyiac:index:Asset"))


def _has_sources(chosen: Chosen) -> bool:
    return any(ask.sources for ask, _ in chosen.uses)
