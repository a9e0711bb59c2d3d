"""The meaning of S3's failures. s3fs raises one PermissionError for a forbidden file and for expired credentials."""

_RENEW = "Renew them, in ~/.aws/credentials if a job is running, or give the nodes a role."
_CHECK = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, or the profile in ~/.aws."
_EXPIRED = f"The S3 credentials have expired. {_RENEW}"
_REFUSED = f"S3 does not accept the credentials. {_CHECK}"
_MISSING = (
    "No S3 credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, on every node, "
    "or give the nodes a role."
)

# The message for each code in S3's answer that means a fault of the credentials.
_ANSWERED = {
    "ExpiredToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "InvalidAccessKeyId": _REFUSED,
    "InvalidToken": _REFUSED,
    "SignatureDoesNotMatch": _REFUSED,
    "RequestTimeTooSkewed": "S3 does not accept the credentials, because this machine's clock is wrong. Set the clock.",
}
# The message for each exception that botocore raises before it sends a request. They are known by name, as that
# package may not be installed.
_RAISED = {
    "NoCredentialsError": _MISSING,
    "PartialCredentialsError": f"The S3 credentials are incomplete. {_CHECK}",
    "CredentialRetrievalError": "The source of the S3 credentials gave none. Check the profile in ~/.aws, or the role.",
    **dict.fromkeys(
        ("SSOTokenLoadError", "TokenRetrievalError", "UnauthorizedSSOTokenError"),
        "The login that gives the S3 credentials is missing or has expired. Run `aws sso login`.",
    ),
}


def code_of(error: BaseException) -> str | None:
    """Return the code of the S3 answer behind an error of s3fs, such as `AccessDenied`. None for any other error."""
    answer = getattr(error.__cause__, "response", None)
    return answer.get("Error", {}).get("Code") if isinstance(answer, dict) else None


def is_unexplained(error: BaseException) -> bool:
    """Return whether S3 has refused with a status alone, as it does a HEAD request, whose answer has no body."""
    return code_of(error) in ("400", "403")


def credentials_fault(error: BaseException) -> str | None:
    """Return what is wrong with the credentials and how to mend it. None if they are not the cause of the error."""
    return _ANSWERED.get(code_of(error) or "") or _RAISED.get(type(error).__name__)
