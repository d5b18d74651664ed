#include "tests/cuda_stand_in/mesh.h"

#include <nccl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/refusal.h"

namespace coppice::stand_in {
namespace {

struct Header {
  uint64_t channel, one_way, label_bytes, payload_bytes;
};

int OpenSocket() {
  const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor < 0) Die(Text("cannot open a socket: ", std::strerror(errno)));
  return descriptor;
}

// Calls bind() or connect() with a rank's address.
template <typename Call>
bool AtAddress(Call call, int descriptor, const std::string& name, int rank) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  Text(name, "-", rank).copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return call(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
}

}  // namespace

Mesh::Mesh(std::string name, int rank, int size)
    : name_(std::move(name)), rank_(rank), listener_(OpenSocket()), links_(size) {
  if (!AtAddress(bind, listener_, name_, rank) || listen(listener_, size) != 0) {
    close(listener_);
    Refuse(ncclInvalidUsage, "rank ", rank, " has already joined with this id");
  }
}

Mesh::~Mesh() {
  close(listener_);
  for (const int descriptor : unnamed_) close(descriptor);
  for (const Link& link : links_) {
    if (link.socket >= 0) close(link.socket);
  }
}

void Mesh::Post(int peer, Channel channel, const Message& message) {
  Link& link = links_[peer];
  if (peer == rank_) return link.inboxes[channel].push_back(message);
  const Header header = {channel, message.one_way, message.label.size(), message.payload.size()};
  link.outgoing.append(reinterpret_cast<const char*>(&header), sizeof(header));
  link.outgoing.append(message.label).append(message.payload);
}

// Each rank calls those below it, and begins by saying who it is.
void Mesh::Connect() {
  for (int peer = 0; peer < rank_; ++peer) {
    if (links_[peer].socket >= 0) continue;
    const int descriptor = OpenSocket();
    if (AtAddress(connect, descriptor, name_, peer) &&
        send(descriptor, &rank_, sizeof(rank_), MSG_NOSIGNAL) == sizeof(rank_)) {
      links_[peer].socket = descriptor;
    } else {
      close(descriptor);
    }
  }
  const int accepted = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (accepted >= 0) unnamed_.push_back(accepted);
  std::erase_if(unnamed_, [&](int descriptor) {
    int peer = 0;
    if (recv(descriptor, &peer, sizeof(peer), 0) != sizeof(peer)) return false;
    if (peer > rank_ && peer < std::ssize(links_) && links_[peer].socket < 0) {
      links_[peer].socket = descriptor;
    } else {
      close(descriptor);
    }
    return true;
  });
}

void Mesh::Transfer(Link& link) {
  while (link.sent < link.outgoing.size()) {
    const ssize_t count = send(link.socket, &link.outgoing[link.sent],
                               link.outgoing.size() - link.sent, MSG_NOSIGNAL);
    if (count <= 0) break;
    link.sent += count;
  }
  if (link.sent == link.outgoing.size()) link.outgoing.resize(link.sent = 0);

  char buffer[1 << 16];
  ssize_t count = 0;
  while ((count = recv(link.socket, buffer, sizeof(buffer), 0)) > 0) {
    link.incoming.append(buffer, count);
  }
  link.hung_up = count == 0 || (errno != EAGAIN && errno != EINTR);

  for (Header header; link.incoming.size() >= sizeof(header);) {
    std::memcpy(&header, link.incoming.data(), sizeof(header));
    const size_t payload_start = sizeof(header) + header.label_bytes;
    if (link.incoming.size() < payload_start + header.payload_bytes) break;
    link.inboxes.at(header.channel)
        .push_back({link.incoming.substr(sizeof(header), header.label_bytes),
                    link.incoming.substr(payload_start, header.payload_bytes),
                    header.one_way != 0});
    link.incoming.erase(0, payload_start + header.payload_bytes);
  }
}

void Mesh::Pump() {
  if (std::ranges::count(links_, -1, &Link::socket) > 1) Connect();
  for (Link& link : links_) {
    if (link.socket >= 0 && !link.hung_up) Transfer(link);
  }
}

bool Mesh::IsFlushed() const {
  return std::ranges::all_of(
      links_, [](const Link& link) { return link.hung_up || link.outgoing.empty(); });
}

std::vector<pollfd> Mesh::Descriptors() const {
  std::vector<pollfd> descriptors;
  for (const Link& link : links_) {
    if (link.socket < 0 || link.hung_up) continue;
    descriptors.push_back(
        {link.socket, link.outgoing.empty() ? short{POLLIN} : short{POLLIN | POLLOUT}});
  }
  return descriptors;
}

}  // namespace coppice::stand_in
