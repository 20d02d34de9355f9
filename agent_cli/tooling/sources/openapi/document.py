"""A parsed document. Only the parts that are used get checked, so a flaw elsewhere is harmless."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from agent_cli.messages import Json

_LONGEST_REFERENCE_CHAIN = 20


class DocumentError(Exception):
    """What is wrong with the document and what to do, in whole sentences."""


class Part(BaseModel, coerce_numbers_to_str=True):
    pass


class Variable(Part):
    default: str


class Server(Part):
    url: str
    variables: dict[str, Variable] = {}


class Style(Part):
    """How a list or an object is written in a URL or a form."""

    style: str = "form"
    explode: bool | None = None


class Media(Part):
    shape: Json | bool = Field({}, alias="schema")
    encoding: dict[str, Style] = {}


class Parameter(Style):
    name: str
    place: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    description: str | None = None
    required: bool = False
    shape: Json | bool = Field({}, alias="schema")
    content: dict[str, Media] = {}


class RequestBody(Part):
    description: str | None = None
    required: bool = False
    content: dict[str, Media]


class OperationDetails(Part):
    summary: str | None = None
    description: str | None = None
    parameters: list[Json] = []
    body: Json | None = Field(None, alias="requestBody")
    security: list[Json] | None = None
    servers: list[Server] = []


class PathItem(Part, extra="allow"):
    parameters: list[Json] = []
    servers: list[Server] = []


class SecurityScheme(Part):
    type: str
    scheme: str = "bearer"
    name: str = "Authorization"
    place: Literal["header", "query", "cookie"] = Field("header", alias="in")


class Components(Part):
    security_schemes: Json = Field({}, alias="securitySchemes")


class Root(Part):
    paths: Json = {}
    servers: list[Server] = []
    security: list[Json] | None = None
    components: Components = Components.model_construct()


AnyPart = TypeVar("AnyPart", bound=Part)


class Document:
    def __init__(self, data: object) -> None:
        if isinstance(data, dict) and "swagger" in data:
            raise DocumentError(
                "It is Swagger 2. Convert it to OpenAPI 3, as swagger2openapi does."
            )
        if not isinstance(data, dict) or not str(data.get("openapi")).startswith("3."):
            raise DocumentError("It has no field `openapi: 3.x`. Give an OpenAPI 3 document.")
        # A registry that is given no way to retrieve never fetches.
        self._resolver = Registry[Any]().resolver_with_root(Resource.opaque(data))
        self.root = self.read(Root, data, "the top level")

    def target(self, reference: object) -> Any:
        if not str(reference).startswith("#/"):
            raise DocumentError(
                f"The $ref {reference} does not start with #/ and is never fetched. "
                "Bundle the document into one file."
            )
        try:
            return self._resolver.lookup(str(reference)).contents
        except (Unresolvable, TypeError, ValueError):
            raise DocumentError(f"The $ref {reference} points to nothing. Fix it.") from None

    def read(self, shape: type[AnyPart], node: object, where: str) -> AnyPart:
        """The node, or what it refers to, as a checked part."""
        for _ in range(_LONGEST_REFERENCE_CHAIN):
            if not isinstance(node, dict):
                raise DocumentError(f"Fix {where}: it must be an object.")
            if "$ref" in node:
                node = self.target(node["$ref"])
                continue
            try:
                return shape.model_validate(node)
            except ValidationError as error:
                first = error.errors()[0]
                key = ".".join(map(str, first["loc"]))
                raise DocumentError(f"Fix '{key}' in {where}: {first['msg']}.") from None
        raise DocumentError(f"Fix {where}: its $ref goes round in a circle.")
