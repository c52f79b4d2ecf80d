"""Wrong settings are told apart, are not retried, and show no secret."""

import traceback

import pytest

from trainer import storage
from trainer.errors import TrainerError, UsageError

OPERATIONS = [
    storage.exists,
    storage.read_bytes,
    storage.list_files,
    storage.expand,
    storage.fetch,
    storage.check_writable,
]


def refusals(path):
    for operation in OPERATIONS:
        with pytest.raises(UsageError) as caught:
            operation(path)
        assert not isinstance(caught.value, storage.NotFound)
        yield "".join(traceback.format_exception(caught.value))


def assert_refused(path, words):
    for message in refusals(path):
        assert words in message


def become(user, server, monkeypatch):
    for name, value in server.environment(user).items():
        monkeypatch.setenv(name, value)


def test_missing_credentials(bucket, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_refused(f"{bucket}/run", "no S3 credentials were found")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert_refused(f"{bucket}/run", "no S3 credentials were found")


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(bucket, monkeypatch, name):
    monkeypatch.setenv(name, "hush-hush")
    for message in refusals(f"{bucket}/run"):
        assert "rejected the credentials" in message
        assert "hush" not in message


@pytest.mark.parametrize("name", ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"])
def test_a_key_with_a_line_break(bucket, monkeypatch, name):
    monkeypatch.setenv(name, "hush-hush\n")
    for message in refusals(f"{bucket}/run"):
        assert f"{name} holds a line break" in message
        assert "hush" not in message


def test_a_missing_bucket_is_named_and_not_created(bucket, plain_client):
    assert_refused("s3://misspelt/run", "has no bucket named misspelt")
    assert "misspelt" not in [item["Name"] for item in plain_client.list_buckets()["Buckets"]]


def test_denied_access(bucket, s3_server, monkeypatch):
    storage.write_bytes(f"{bucket}/run", b"x")
    become("stranger", s3_server, monkeypatch)
    assert_refused(f"{bucket}/run", "access is denied")


def test_a_reader_may_read_and_fails_the_write_check(bucket, s3_server, monkeypatch):
    storage.write_bytes(f"{bucket}/data", b"x")
    become("reader", s3_server, monkeypatch)
    assert storage.fetch(f"{bucket}/data").read_bytes() == b"x"
    with pytest.raises(UsageError, match=r"access is denied.*s3:PutObject"):
        storage.check_writable(f"{bucket}/run")


def test_the_write_check_needs_the_right_to_delete(bucket, s3_proxy):
    denial = s3_proxy.deny(method="DELETE")
    with pytest.raises(UsageError, match="s3:DeleteObject"):
        storage.check_writable(f"{bucket}/run")
    assert denial.hits == 1


def test_403_on_a_missing_key_is_not_taken_for_absence(bucket, s3_proxy):
    storage.write_bytes(f"{bucket}/data", b"x")
    s3_proxy.hide_missing = True
    assert_refused(f"{bucket}/run/manifest.json", "s3:ListBucket")
    assert storage.fetch(f"{bucket}/data").read_bytes() == b"x"


def test_403_on_a_key_is_settled_by_a_listing_where_that_is_allowed(bucket, s3_proxy):
    storage.write_bytes(f"{bucket}/run/step-10", b"x")
    s3_proxy.deny(containing=f"{bucket[5:]}/run/")
    assert not storage.exists(f"{bucket}/run/step-1")
    with pytest.raises(UsageError, match="access is denied"):
        storage.exists(f"{bucket}/run/step-10")


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (400, "ExpiredToken", "credentials have expired"),
        (403, "RequestTimeTooSkewed", "clock"),
        (507, "XMinioStorageFull", "is full"),
    ],
)
def test_lasting_faults_are_not_called_outages(bucket, s3_proxy, status, code, words):
    s3_proxy.fail(status, code=code)
    with pytest.raises(TrainerError, match=words) as caught:
        storage.write_bytes(f"{bucket}/file", b"x")
    assert not isinstance(caught.value, storage.Unavailable)


def test_wrong_endpoints_and_profiles(bucket, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint.replace("http", "https"))
    assert_refused(f"{bucket}/run", "does not speak TLS")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint.removeprefix("http://"))
    assert_refused(f"{bucket}/run", "AWS_ENDPOINT_URL is not a URL")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert_refused(f"{bucket}/run", "Correct AWS_PROFILE")


@pytest.mark.parametrize("status", [400, 503])
def test_secrets_that_a_store_echoes_are_not_shown(bucket, s3_proxy, monkeypatch, status):
    secrets = ["test-access-key", "test-secret-key", "a-session-token", "a-password"]
    monkeypatch.setenv("AWS_SESSION_TOKEN", secrets[2])
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    s3_proxy.fail(status, code="Odd", message="saw {} {} {} at http://u:{}@h".format(*secrets))
    with pytest.raises(TrainerError, match=r"saw \*\*\*") as caught:
        storage.read_bytes(f"{bucket}/file")
    shown = "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in secrets if secret in shown]


@pytest.mark.parametrize("secret", ["hush", "hush/hush"])
def test_a_secret_in_a_path_is_not_shown(secret):
    for message in refusals(f"s3://key:{secret}@bucket/run"):
        assert "cannot hold credentials" in message
        assert "hush" not in message


NO_KMS_RIGHT = (
    "User: arn:aws:iam::111122223333:user/a is not authorized to perform: kms:GenerateDataKey on "
    "resource: arn:aws:kms:us-east-1:111122223333:key/1"
)


@pytest.mark.parametrize(
    ("status", "code", "reason", "advice"),
    [
        (403, "AccessDenied", NO_KMS_RIGHT, "kms:GenerateDataKey and kms:Decrypt"),
        (400, "KMS.DisabledException", "key/1 is disabled", "that the key is enabled"),
        (403, "AccessDenied", "an explicit deny in a resource-based policy", "TRAINER_S3_SSE"),
    ],
)
def test_a_denial_keeps_the_stores_reason(bucket, s3_proxy, status, code, reason, advice):
    s3_proxy.fail(status, code=code, message=reason)
    with pytest.raises(UsageError, match=advice) as caught:
        storage.write_bytes(f"{bucket}/file", b"x")
    assert reason in str(caught.value)
    assert "s3:PutObject" not in str(caught.value)


def test_a_refused_role_is_not_blamed_on_the_bucket(bucket, s3_proxy, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("a-service-account-token")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/trainer")
    reason = "Not authorized to perform sts:AssumeRoleWithWebIdentity"
    s3_proxy.deny(method="POST", message=reason)  # AWS_ENDPOINT_URL stands for STS too.
    with pytest.raises(UsageError, match=f"role could not be assumed .*{reason}") as caught:
        storage.write_bytes(f"{bucket}/file", b"x")
    assert "s3:PutObject" not in str(caught.value)


def test_a_requester_pays_bucket(bucket, s3_proxy, large, monkeypatch):
    s3_proxy.deny(when=lambda headers: headers["x-amz-request-payer"] != "requester")
    assert_refused(f"{bucket}/file", "TRAINER_S3_REQUEST_PAYER=requester")
    monkeypatch.setenv("TRAINER_S3_REQUEST_PAYER", "requester")
    storage.check_writable(bucket)
    storage.write_bytes(f"{bucket}/file", large)
    assert storage.fetch(f"{bucket}/file").read_bytes() == large


def test_the_encryption_headers_go_with_each_new_object(bucket, s3_proxy, large, monkeypatch):
    """The proxy answers for the store, which has no KMS."""
    monkeypatch.setenv("TRAINER_S3_SSE", "aws:kms")
    monkeypatch.setenv("TRAINER_S3_SSE_KMS_KEY_ID", "alias/models")
    header = "x-amz-server-side-encryption"
    encrypted = s3_proxy.deny(
        when=lambda sent: (
            (sent[header], sent[f"{header}-aws-kms-key-id"]) == ("aws:kms", "alias/models")
        )
    )
    assert not storage.exists(f"{bucket}/file")  # Amazon refuses these headers on a read.
    for content in (b"x", large):
        with pytest.raises(UsageError):
            storage.write_bytes(f"{bucket}/file", content)
    assert encrypted.hits == 2


def test_a_directory_bucket_gets_crc32_and_no_md5(s3_proxy, s3_server, large, monkeypatch):
    name = "models--use1-az4--x-s3"
    monkeypatch.setenv("AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "true")  # SeaweedFS has no sessions.
    s3_server.client().create_bucket(Bucket=name)
    md5 = s3_proxy.fail(501, code="NotImplemented", when=lambda sent: "Content-MD5" in sent)
    unchecked = s3_proxy.deny(method="PUT", when=lambda sent: "x-amz-checksum-crc32" not in sent)
    for content in (b"x", large):
        storage.write_bytes(f"s3://{name}/file", content)
        assert storage.read_bytes(f"s3://{name}/file") == content
    assert md5.hits == unchecked.hits == 0
