"""The JSON API of the page on which reviewers label decisions or audit gold labels."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache

import msgspec
from aiohttp import web

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.review.leases import LeaseTable
from contract_eval.review.report_refresh import ReportRefresher
from contract_eval.review.server import build_json_response, create_application
from contract_eval.review.service import ListMode, ReviewItem, ReviewService
from contract_eval.store.annotation_log import Annotation, DecisionKey, normalize_reviewer
from contract_eval.store.splits import get_split

_PREFETCH_COUNT = 12  # items sent ahead, so the page can advance without a request
# The report's inline scripts run in an opaque origin, which cannot use this API.
_REPORT_POLICY = "sandbox allow-scripts allow-downloads; frame-ancestors 'none'"


class _ItemsRequest(msgspec.Struct):
    """A page's request for its next items.

    Attributes:
        page_id: A random id of the page, which holds the lease.
        reviewer: The reviewer's name.
        mode: The list to take the items from.
        current: The decision that the page shows, if any.
        excluded: The decisions that the page has already taken from the list.
        first_only: Whether to send only one item, which is faster.
    """

    page_id: str
    reviewer: str
    mode: ListMode
    current: DecisionKey | None = None
    excluded: frozenset[DecisionKey] = frozenset()
    first_only: bool = False


class LabellingRoutes:
    """The handlers of the labelling page.

    Args:
        service: The review to serve.
        report: Rewrites the run's report page while the application runs.
        reviewer: The name that the command gave, if any.
        login_name: The name to use if there is no other.
    """

    def __init__(
        self, service: ReviewService, report: ReportRefresher, reviewer: str | None, login_name: str
    ) -> None:
        self._service = service
        self._report = report
        self._reviewer = reviewer
        self._login_name = login_name
        self._leases = LeaseTable(service.run.path, service.kind)
        self._status_lock = asyncio.Lock()

    def build_application(self) -> web.Application:
        """Return the application that serves the page and this API."""
        application = create_application("index.html")
        application.add_routes(
            [
                web.get("/settings", self._handle_settings),
                web.post("/items", self._handle_items),
                web.get("/item", self._handle_item),
                web.get("/text", self._handle_contract_text),
                web.get("/status", self._handle_status),
                web.get("/report", self._handle_report),
                web.post("/labels", self._handle_annotation),
                web.post("/release", self._handle_release),
            ]
        )
        application.cleanup_ctx.append(self._run_background_work)
        return application

    async def _run_background_work(self, _: web.Application) -> AsyncIterator[None]:
        refresh_task = asyncio.create_task(self._report.refresh_continuously())
        yield
        refresh_task.cancel()
        self._leases.release_all()

    async def _handle_settings(self, _: web.Request) -> web.Response:
        run = self._service.run
        return build_json_response(
            {
                "run_name": run.path.resolve().name,
                "split": get_split(run),
                "is_audit": self._service.kind is ReviewKind.AUDIT,
                "reviewer": self._reviewer,
                "login_name": self._login_name,
            }
        )

    async def _handle_items(self, request: web.Request) -> web.Response:
        query = msgspec.json.decode(await request.read(), type=_ItemsRequest)
        return build_json_response(await asyncio.to_thread(self._select_items, query))

    async def _handle_item(self, request: web.Request) -> web.Response:
        key = (request.query["contract"], request.query["hypothesis"])
        [item] = await asyncio.to_thread(self._build_items, [key], request.query["reviewer"])
        return build_json_response(item)

    async def _handle_contract_text(self, request: web.Request) -> web.Response:
        return build_json_response(self._service.contract_texts[request.query["contract"]])

    async def _handle_status(self, _: web.Request) -> web.Response:
        async with self._status_lock:
            status = await asyncio.to_thread(self._service.get_status)
        self._report.set_has_result(status.result is not None)
        report_state = {"is_current": self._report.is_current, "error": self._report.error}
        return build_json_response(msgspec.structs.asdict(status) | {"report": report_state})

    async def _handle_report(self, _: web.Request) -> web.FileResponse:
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return web.FileResponse(self._report.path, headers=headers)

    async def _handle_annotation(self, request: web.Request) -> web.Response:
        """Record an annotation. Return the one that it replaces, and the models' predictions.

        No other route exposes the predictions, so they cannot bias the reviewer's choice. An
        auditor never sees them, since they would show which decisions are suspect.
        """
        annotation = msgspec.json.decode(await request.read(), type=Annotation)
        annotations = await asyncio.to_thread(self._service.read_annotations)
        by_reviewer = annotations.get(annotation.key, {})
        await asyncio.to_thread(self._service.record_annotations, [annotation])
        prediction_counts = None
        if annotation.is_judgment and self._service.kind is ReviewKind.LABELS:
            prediction_counts = self._service.predictions[annotation.key].label_counts.most_common()
        return build_json_response(
            {
                "prediction_counts": prediction_counts,
                "previous_annotation": by_reviewer.get(normalize_reviewer(annotation.reviewer)),
            }
        )

    async def _handle_release(self, request: web.Request) -> web.Response:
        await asyncio.to_thread(self._leases.release, await request.text())
        return web.Response(status=204)

    def _select_items(self, query: _ItemsRequest) -> dict[str, object]:
        """Return the items that follow those on the page, and lease them if they are new."""

        @cache
        def list_keys() -> list[DecisionKey]:
            """Return the current decision if it is still listed, then those that the page lacks."""
            listed_keys = self._service.list_pending(query.reviewer, query.mode)
            return [key for key in listed_keys if key == query.current] + [
                key for key in listed_keys if key not in query.excluded and key != query.current
            ]

        if query.mode == "new":
            available_keys = self._leases.acquire(query.page_id, query.reviewer, list_keys)
        else:
            self._leases.release(query.page_id)
            available_keys = list_keys()
        available_keys = [key for key in available_keys if key != query.current]
        is_current_listed = query.current in list_keys()
        following_count = len(list_keys()) - is_current_listed
        item_count = 1 if query.first_only else _PREFETCH_COUNT
        return {
            "items": self._build_items(available_keys[:item_count], query.reviewer),
            "is_current_listed": is_current_listed,
            "leased_count": following_count - len(available_keys),
        }

    def _build_items(self, keys: list[DecisionKey], reviewer: str) -> list[ReviewItem]:
        annotations = self._service.read_annotations()
        reviewer = normalize_reviewer(reviewer)
        return [
            self._service.build_item(key, annotations.get(key, {}).get(reviewer)) for key in keys
        ]
