"""The ways in which a request to Kubernetes fails."""

import httpx2 as httpx

from trainlane.configs.errors import TransientError, WorkError


class KubeError(WorkError):
    """The API server refused a request. No answer, or one that means "later", is a TransientError."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class ForbiddenError(KubeError):
    """401 or 403: RBAC, but also a ResourceQuota or an admission policy."""


class NotFoundError(KubeError):
    pass


class AlreadyExistsError(KubeError):
    pass


def check(reply: httpx.Response) -> None:
    if reply.is_success:
        return
    reply.read()
    try:
        status = dict(reply.json())
    except (ValueError, TypeError):
        status = {}
    code = reply.status_code
    message = f"Kubernetes answered {code}: {status.get('message') or reply.text.strip()[:300]}"
    if code >= 500 or code in (408, 429):
        raise TransientError(message)
    if status.get("reason") == "AlreadyExists":
        raise AlreadyExistsError(message, code)
    raise {401: ForbiddenError, 403: ForbiddenError, 404: NotFoundError}.get(code, KubeError)(message, code)
