"""A remote path whose text is a whole URL. It has a file of its own, since upath is slow to import."""

from upath.extensions import ProxyUPath


class WholeUrl(ProxyUPath):
    """A UPath's text lacks its host or its account, so the text would not find the file again.

    >>> str(WholeUrl("sftp://ann@example.org:2222/runs") / "first")
    'sftp://ann@example.org:2222/runs/first'
    >>> str(WholeUrl("abfs://runs@shop.dfs.core.windows.net/first").parent)
    'abfs://runs@shop.dfs.core.windows.net/'
    """

    def __str__(self) -> str:
        scheme, _, rest = super().__str__().partition("://")
        (place, _, path), options = rest.partition("/"), self.storage_options
        if account := options.get("account_name"):
            place = f"{place}@{account}.dfs.core.windows.net"
        elif not place:
            user = f"{options['username']}@" if options.get("username") else ""
            port = f":{options['port']}" if options.get("port") else ""
            place = f"{user}{options['host']}{port}"
        return f"{scheme}://{place}/{path}"
