#include "dist/launch/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dist/launch/socket.h"

namespace coppice::dist {

// SO_PEERCRED serves only Unix sockets, so this asks as `ss -e` does: see sock_diag(7).
std::optional<uid_t> peer_user(const Descriptor& socket) {
  const Endpoint theirs = remote_endpoint(socket);
  const Endpoint ours = local_endpoint(socket);
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } question{{.nlmsg_len = sizeof question,
              .nlmsg_type = SOCK_DIAG_BY_FAMILY,
              .nlmsg_flags = NLM_F_REQUEST},
             {.sdiag_family = AF_INET,
              .sdiag_protocol = IPPROTO_TCP,
              .idiag_states = ~0U,
              .id = {.idiag_sport = htons(static_cast<uint16_t>(theirs.port)),
                     .idiag_dport = htons(static_cast<uint16_t>(ours.port)),
                     .idiag_src = {theirs.address},
                     .idiag_dst = {ours.address},
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool is_known = send(kernel.get(), &question, sizeof question, 0) == sizeof question &&
                        recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                        answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                        answer.body.idiag_state != TCP_LISTEN && answer.body.idiag_inode != 0;
  return is_known ? std::optional<uid_t>(answer.body.idiag_uid) : std::nullopt;
}

bool is_another_users(const Descriptor& socket) {
  return peer_user(socket).value_or(geteuid()) != geteuid();
}

}  // namespace coppice::dist
