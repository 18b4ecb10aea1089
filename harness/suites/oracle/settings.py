"""The settings that both suites have."""

from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from harness.suites.oracle.domain import Domain
from harness.suites.oracle.oracle import Oracle

EXAMPLE = Path(__file__).parent / "example"


class DomainSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    domain: Path | None = Field(None, description="The domain file. By default, the car-insurance example.")
    oracle: str | None = Field(None, description="A function, URL or command in place of the domain's oracle.")

    @cached_property
    def loaded(self) -> Domain:
        return Domain(self.domain or EXAMPLE / "domain.yaml")

    @cached_property
    def rules(self) -> Oracle:
        return Oracle(self.loaded, self.oracle)
