"""Turn what boto3 raises into one message with the cause and the fix."""

from __future__ import annotations

import os
import re

import urllib3
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError
from botocore.retries import standard

from trainer.errors import TrainerError, UsageError
from trainer.storage import paths
from trainer.storage.errors import Replaced, Unavailable

_BROKEN = (
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    boto.CredentialRetrievalError,
    boto.MetadataRetrievalError,
    ResponseParserError,
    urllib3.exceptions.HTTPError,
    ConnectionError,
    TimeoutError,
)
_CUT_SHORT = (boto.ConnectionClosedError, boto.ResponseStreamingError, boto.IncompleteReadError)
FAILURES = (boto.BotoCoreError, boto.ClientError, *_BROKEN)
SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID")

_TRANSIENT = {
    "BadDigest",
    "IncompleteBody",
    "InternalError",
    "NoSuchUpload",
    "OperationAborted",
    "KMS.ThrottlingException",
}
_BOTOCORE_RETRIES = standard.OrRetryChecker(
    [standard.TransientRetryableChecker(), standard.ThrottledRetryableChecker()]
)
_WRONG_KEYS = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidClientTokenId",
}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_WRONG_REGION = {
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "PermanentRedirect",
}
_PERMISSIONS = {
    "read": "s3:GetObject and s3:ListBucket (without which a missing key is denied too)",
    "list": "s3:ListBucket",
    "write": "s3:PutObject",
    "delete": "s3:DeleteObject",
}


def code(error: Exception) -> str:
    found = error.response.get("Error", {}) if isinstance(error, boto.ClientError) else {}
    return str(found.get("Code", ""))


def status(error: Exception) -> int:
    found = (
        error.response.get("ResponseMetadata", {}) if isinstance(error, boto.ClientError) else {}
    )
    return int(found.get("HTTPStatusCode", 0))


def is_transient(error: Exception) -> bool:
    if isinstance(error, _BROKEN):
        return not (_is_untrusted(error) or _speaks_no_tls(error))
    if code(error) in _TRANSIENT or status(error) in (408, 429, 500, 502, 503, 504):
        return True
    response = getattr(error, "response", None)
    return _BOTOCORE_RETRIES.is_retryable(standard.RetryContext(1, parsed_response=response))


def explain(error: Exception, action: str, path: str, endpoint: str | None) -> TrainerError:
    store = f"the store at {paths.without_secrets(endpoint)}" if endpoint else "the store"
    start = f"cannot {action} {path}:"
    if is_transient(error):
        return Unavailable(
            f"{start} {store} is unavailable ({describe(error)}). "
            "Check the network and AWS_ENDPOINT_URL, then run the same command again."
        )
    if status(error) == 412:
        return Replaced(f"{start} it was replaced during the download. Run the command again.")
    if code(error) in _EXPIRED:
        return TrainerError(f"{start} the credentials have expired. Renew them and run again.")
    if code(error) == "RequestTimeTooSkewed":
        return TrainerError(f"{start} this machine's clock is too far off for {store}. Set it.")
    if status(error) == 507 or "quota" in code(error).lower():
        return TrainerError(f"{start} {store} is full. Free some space and run again.")
    if cause := _wrong_setting(error, action, paths.split(path)[0], store):
        return UsageError(f"{start} {cause}")
    return TrainerError(f"{start} {describe(error)}. Check the path and the AWS_ settings.")


def describe(error: Exception) -> str:
    """The error in a line, without secrets. Stores sometimes echo what they were sent."""
    if isinstance(error, boto.ClientError):
        said = error.response.get("Error", {}).get("Message") or ""
        text = f"HTTP {status(error)} {code(error) * (not code(error).isdigit())} {said}"
    elif isinstance(error, boto.ConnectTimeoutError | boto.ReadTimeoutError):
        text = "no answer in time"
    elif isinstance(error, boto.EndpointConnectionError):
        text = "cannot connect"
    elif isinstance(error, _CUT_SHORT):
        text = "the connection broke"
    else:
        text = str(error)
    for name in SECRETS:
        for secret in os.environ.get(name, "").split():
            text = text.replace(secret, "***") if len(secret) >= 4 else text
    return " ".join(paths.without_secrets(text).split())[:600].rstrip(".")


def _wrong_setting(error: Exception, action: str, bucket: str, store: str) -> str | None:
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        return (
            "no S3 credentials were found. Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or AWS_PROFILE, or give the machine or pod a role."
        )
    if isinstance(error, boto.ProfileNotFound | boto.ConfigParseError):
        return f"{describe(error)}. Correct AWS_PROFILE or the AWS configuration file."
    if _is_untrusted(error):
        return f"the certificate of {store} is not trusted. Point AWS_CA_BUNDLE at its authority's."
    if _speaks_no_tls(error):
        return f"{store} does not speak TLS. Check the port, or start AWS_ENDPOINT_URL with http://"
    if getattr(error, "operation_name", "").startswith("AssumeRole"):
        return (
            f"the AWS role could not be assumed ({describe(error)}). Check AWS_ROLE_ARN or the "
            "profile's role_arn, and that the role's trust policy admits this user or service "
            "account."
        )
    if code(error) in _WRONG_KEYS:
        return (
            f"{store} rejected the credentials ({code(error)}). Check AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and that they are for this store."
        )
    if code(error) in ("NoSuchBucket", "InvalidBucketName"):
        return (
            f"{store} has no bucket named {bucket}. Check the name and AWS_ENDPOINT_URL, "
            f"or create it: aws s3 mb s3://{bucket}"
        )
    if code(error) in _WRONG_REGION:
        return f"the bucket is in another region ({describe(error)}). Set AWS_DEFAULT_REGION."
    if status(error) in (401, 403) or code(error).startswith("KMS."):
        return f"access is denied ({describe(error)}). {_remedy(error, action, bucket)}"
    return None


def _remedy(error: Exception, action: str, bucket: str) -> str:
    """What to do about denied access. Amazon's reason names the missing right or the policy."""
    reason = describe(error)
    if code(error).startswith("KMS.") or re.search(r"\bkms:[A-Z]", reason):
        return (
            "Grant these credentials kms:GenerateDataKey and kms:Decrypt on the KMS key of "
            f"{bucket}, and check that the key is enabled."
        )
    sse = "if its policy demands an encryption header, set TRAINER_S3_SSE"
    if "explicit deny" in reason:
        return f"A policy forbids this on {bucket}{f': {sse}' * (action == 'write')}."
    payer = "if it is a Requester Pays bucket, set TRAINER_S3_REQUEST_PAYER=requester"
    other = sse if action == "write" else payer
    return f"Grant these credentials {_PERMISSIONS[action]} on {bucket}; or, {other}."


def _is_untrusted(error: Exception) -> bool:
    return isinstance(error, boto.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error)


def _speaks_no_tls(error: Exception) -> bool:
    signs = ("WRONG_VERSION_NUMBER", "record layer failure")  # It depends on OpenSSL's version.
    return isinstance(error, boto.SSLError) and any(sign in str(error) for sign in signs)
