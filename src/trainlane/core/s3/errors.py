"""What to do about each refusal of OSS and S3, for downloads and for the store alike."""

from collections.abc import Mapping

from trainlane.core.s3.address import Address
from trainlane.core.s3.credentials import AWS_NAMES, OSS_NAMES, Keys

EXPIRED_KEYS = frozenset(
    {"ExpiredToken", "InvalidToken", "SecurityTokenExpired", "InvalidSecurityToken", "InvalidAccessKeyId"}
)
WRONG_REGION = frozenset({"PermanentRedirect", "TemporaryRedirect", "AuthorizationHeaderMalformed"})
NO_PATH_STYLE = ("SecondLevelDomainForbidden", "PathStyleDomainForbidden", "VirtualHostDomainRequired")
VERBS = {"ListObjects": "list", "GetObject": "read", "PutObject": "write", "DeleteObject": "delete"}


def explain_refusal(address: Address, keys: Keys | None, action: str, error: Mapping[str, str]) -> str:
    """Return what is wrong, and what to do about it.

    `action` is one of VERBS, and `error` holds the fields of the server's <Error>.

    The server's own message is left out, since it may quote the key or the token.
    """
    code, setting = error.get("Code", ""), f"buckets.{address.bucket}"
    names = OSS_NAMES if address.is_oss else AWS_NAMES
    if error.get("Endpoint") and address.is_oss:
        return (
            f"the bucket is not in the region of {address.host}; its endpoint is {error['Endpoint']}. "
            f"Set OSS_ENDPOINT, or {setting}.endpoint in the cluster file, to that"
        )
    if code in WRONG_REGION and (right := error.get("Region") or error.get("Endpoint")):
        return (
            f"the bucket is not in {address.region}, but in {right}. "
            f"Set AWS_REGION, or {setting}.region in the cluster file, to its region"
        )
    if code == "PublicEndpointForbidden":
        return (
            f"this account may not use public endpoints. In the cluster file, set {setting}.endpoint to "
            f"oss-{address.region}-internal.aliyuncs.com; for machines outside Alibaba Cloud, bind a domain "
            "to the bucket, and add it as `laptop_endpoint` with `addressing: domain`"
        )
    if code in NO_PATH_STYLE:
        return f"{address.host} takes no bucket in the path; set {setting}.addressing to virtual or domain"
    if code == "NoSuchBucket":
        return f"{address.host} has no bucket named {address.bucket}; check the name and the endpoint"
    if code == "InvalidObjectState":
        tool = "ossutil restore" if address.is_oss else "aws s3api restore-object"
        return f"the object is archived; restore it first (`{tool}`, a minute to two days), or exclude it"
    if code == "RequestTimeTooSkewed":
        return "this machine's clock is too far from the server's; set the clock"
    if keys and (code in EXPIRED_KEYS or code == "SignatureDoesNotMatch"):
        return f"the keys from {keys.origin} are wrong or have expired ({code}); renew them"
    if code != "AccessDenied":
        return f"{address.host} refused {action} ({code})"
    right = f"oss:{action}" if address.is_oss else f"s3:{action.replace('ListObjects', 'ListBucket')}"
    verb = VERBS[action]
    if keys:
        problem = f"the keys from {keys.origin} have no right to {verb} it; grant them {right}"
    else:
        problem = (
            f"no right to {verb} it without keys; set {names[0]} and {names[1]} to keys that have {right}"
        )
    if verb == "list":
        problem += (
            ". Listing is a separate right from reading: if files are public, give their URLs as a list"
        )
    return problem
