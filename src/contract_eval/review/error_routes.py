"""The JSON API of the page that shows a run's wrong answers. It records nothing."""

import asyncio
from collections import Counter

from aiohttp import web

from contract_eval.review.server import build_json_response, create_application
from contract_eval.review.wrong_answers import ErrorIndex
from contract_eval.store.splits import get_split


class ErrorRoutes:
    """The handlers of the errors page, for the wrong answers in `index`."""

    def __init__(self, index: ErrorIndex) -> None:
        self._index = index
        data = index.run.manifest.data
        self._questions = {
            key.hypothesis: data.get_hypotheses(key.contract)[key.hypothesis] for key in index.keys
        }

    def build_application(self) -> web.Application:
        """Return the application that serves the page and this API."""
        application = create_application("errors.html")
        application.add_routes(
            [
                web.get("/filters", self._handle_filters),
                web.get("/error", self._handle_error),
                web.get("/text", self._handle_contract_text),
            ]
        )
        return application

    async def _handle_filters(self, request: web.Request) -> web.Response:
        """Return the options of each filter, with their counts under the other filter."""
        model, hypothesis = _get_filters(request)
        run = self._index.run
        model_counts = Counter(key.model for key in self._index.filter_keys(hypothesis=hypothesis))
        question_counts = Counter(key.hypothesis for key in self._index.filter_keys(model=model))
        hypothesis_ids = sorted(self._questions, key=lambda id_: -question_counts[id_])
        return build_json_response(
            {
                "run_name": run.path.resolve().name,
                "split": get_split(run),
                "error_count": len(self._index.filter_keys(model=model, hypothesis=hypothesis)),
                "models": [(name, model_counts[name]) for name in run.manifest.models],
                "questions": [
                    (id_, question_counts[id_], self._questions[id_]) for id_ in hypothesis_ids
                ],
            }
        )

    async def _handle_error(self, request: web.Request) -> web.Response:
        """Return the item at `index` among those that match the filters."""
        model, hypothesis = _get_filters(request)
        keys = self._index.filter_keys(model=model, hypothesis=hypothesis)
        index = int(request.query["index"])
        if not 0 <= index < len(keys):
            raise ValueError(f"index is {index}: expected 0 to {len(keys) - 1}")
        return build_json_response(await asyncio.to_thread(self._index.build_item, keys[index]))

    async def _handle_contract_text(self, request: web.Request) -> web.Response:
        return build_json_response(self._index.contract_texts[request.query["contract"]])


def _get_filters(request: web.Request) -> tuple[str | None, str | None]:
    """Return the model name and the hypothesis id in the query. An empty value is None."""
    return request.query.get("model") or None, request.query.get("hypothesis") or None
