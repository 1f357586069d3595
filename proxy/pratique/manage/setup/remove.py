"""Removes an upstream with all that belongs to it, except its evidence and its revocations."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pratique.manage.access.acts import local_person, record_act
from pratique.manage.access.logins import logout
from pratique.manage.diagnose.servers import RunningServer, servers_behind
from pratique.manage.lookup import find_upstream
from pratique.manage.review.naming import mentions
from pratique.manage.review.versions import deciding
from pratique.manage.setup import secret_storage
from pratique.runtime.services import Services
from pratique.workspace import edit
from pratique.workspace.corpus import lock_file
from pratique.workspace.folder import Workspace
from pratique.workspace.journal import Journal
from pratique.workspace.keychain import KeychainError
from pratique.workspace.load import load_settings
from pratique.workspace.references import references_in


@dataclass(frozen=True)
class Removed:
    warnings: Sequence[str]
    behind: Sequence[RunningServer]


def secrets_only_of(workspace: Workspace, name: str) -> list[str]:
    """Return the references to stored secrets that nothing but this upstream uses."""
    settings = load_settings(workspace)
    rest = {other: each for other, each in settings.upstreams.items() if other != name}

    def identity(reference: str) -> object:
        is_file = reference.startswith("${file:")
        return secret_storage.file_of(workspace, reference) if is_file else reference

    used = set(map(identity, references_in(settings.model_copy(update={"upstreams": rest}))))
    return [
        each
        for each in references_in(find_upstream(settings, name))
        if identity(each) not in used and not each.startswith("${env:")
    ]


async def remove_upstream(
    services: Services, journal: Journal, name: str, kept_secrets: Collection[str] = ()
) -> Removed:
    """Remove the upstream from the workspace. The hosts' files are left to the caller.

    Its entry in `pratique.yaml` goes last, so that a removal that was cut short can be repeated.
    """
    workspace, warnings = services.workspace, []
    origin = find_upstream(load_settings(workspace), name).origin
    edit.without_upstream(workspace, name)
    await record_act(services, "remove", local_person(), name, mentions([origin]))
    await logout(services, name, None, everybody=True)
    async with deciding(workspace, name):
        await services.approvals.end_allowances(name, [origin])
        (workspace.registry / f"{name}.json").unlink(missing_ok=True)
        (workspace.root / lock_file(name)).unlink(missing_ok=True)
        for reference in secrets_only_of(workspace, name):
            try:
                if secret_storage.is_own(workspace, reference) and reference not in kept_secrets:
                    await asyncio.to_thread(secret_storage.delete, workspace, reference)
            except KeychainError as cause:
                warnings.append(f"{reference} is still in the keychain, because {cause}.")
        edit.remove_upstream(workspace, name)
    journal.imports = [each for each in journal.imports if each.upstream != name]
    journal.save(workspace)
    # A server stores findings until it has loaded the change, so they are removed only now.
    behind, findings = await servers_behind(services), services.findings
    await findings.remove([*await findings.waiting(name), *await findings.rejected(name)])
    return Removed(warnings, behind)
