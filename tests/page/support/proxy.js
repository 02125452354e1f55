// Stands between the processes and a real server, so that a test can take that server away.

import { once } from "node:events";
import net from "node:net";

export class Proxy {
  #sockets = new Set();
  #isDown = false;

  static async to(serverUrl) {
    const proxy = new Proxy();
    const url = new URL(serverUrl);
    const target = { host: url.hostname, port: Number(url.port || 5432) };
    proxy.listener = net.createServer((client) => proxy.#join(client, target)).listen(0, "127.0.0.1");
    await once(proxy.listener, "listening");
    url.host = `127.0.0.1:${proxy.listener.address().port}`;
    proxy.url = url.href;
    return proxy;
  }

  #join(client, target) {
    if (this.#isDown) {
      client.destroy();
      return;
    }
    const server = net.connect(target);
    for (const [from, to] of [[client, server], [server, client]]) {
      this.#sockets.add(from);
      from.setNoDelay().pipe(to);
      from.on("error", () => to.destroy());
      from.on("close", () => {
        this.#sockets.delete(from);
        to.destroy();
      });
    }
  }

  setDown(isDown) {
    this.#isDown = isDown;
    if (isDown) this.#sockets.forEach((socket) => socket.destroy());
  }

  close() {
    this.setDown(true);
    this.listener.close();
  }
}
