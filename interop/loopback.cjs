// Preloaded into server-everything, which would listen on every interface and cannot report a port that the
// system chose. This binds it to a free loopback port, and prints that port.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (_port, callback) {
  this.once("listening", () => console.log(`port=${this.address().port}`));
  return listen.call(this, 0, "127.0.0.1", callback);
};
