// Calls to the server. A refusal becomes an Error with the server's own message, and its other fields.

export async function call(method, path, body, options) {
  const isFile = body instanceof Blob;
  let response;
  try {
    response = await fetch(`api/${path}`, {
      method,
      headers: body === undefined ? {} : {"Content-Type": isFile ? "application/octet-stream" : "application/json"},
      body: isFile ? body : JSON.stringify(body),
      ...options,
    });
  } catch {
    throw new Error("The server does not answer. Start it again with `captionplan serve`, and then try again.");
  }
  const content = await response.json().catch(() => ({}));
  if (!response.ok) throw Object.assign(new Error(content.detail ?? `The server failed, with status ${response.status}. Try again, and see its terminal if that fails too.`), content);
  return content;
}
