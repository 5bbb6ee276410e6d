"""ONNX Runtime's exceptions. Each is an atlas.Error too."""

from typing import ClassVar

from atlas._errors import Code, Error


class StatusError(Error):
    status: ClassVar[str]
    """The number and the name of ONNX Runtime's status code."""

    @classmethod
    def saying(cls, reason: str, code: Code = "invalid_argument") -> "StatusError":
        """The message starts as ONNX Runtime's do, since applications look for that text."""
        return cls(f"[ONNXRuntimeError] : {cls.status} : {reason}", code)


class Fail(StatusError):
    status = "1 : FAIL"


class InvalidArgument(StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(StatusError):
    status = "3 : NO_SUCHFILE"


class NoModel(StatusError):
    status = "4 : NO_MODEL"


class EngineError(StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(StatusError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(StatusError):
    status = "8 : MODEL_LOADED"


class NotImplemented(StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(StatusError):
    status = "11 : EP_FAIL"


class ModelLoadCanceled(StatusError):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(StatusError):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(StatusError):
    status = "14 : NOT_FOUND"


class DeviceReset(StatusError):
    status = "15 : DEVICE_RESET"


_BY_CODE: dict[Code, type[StatusError]] = {
    "invalid_argument": InvalidArgument,
    "invalid_artifact": InvalidProtobuf,
    "compile_error": InvalidGraph,
    "out_of_memory": RuntimeException,
    "device_error": EPFail,
}


def translate(error: Error) -> StatusError:
    if isinstance(error, StatusError):
        return error
    return _BY_CODE.get(error.code, Fail).saying(str(error), error.code)
