import io

from sandtrail.sdk.client import Client


class Console(Client):
    def download(self, ref: str, form: str) -> bytes:
        self.export(ref, form, file := io.BytesIO())
        return file.getvalue()
