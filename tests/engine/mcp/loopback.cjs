// server-everything names no host when it listens, which would open it to the network.
const net = require("net");
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((it) => typeof it === "function"));
};
