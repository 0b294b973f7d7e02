// Each lookup in a large node-based hash map gives the next key. The cure is a compact array.
#include "patient.h"
#include <unordered_map>
#include <vector>

constexpr uint32_t USERS = 1 << 20, HOPS = 4000000;
struct Session {
    uint32_t referrer;
    char profile[100];
};
static uint32_t referrer_of(uint32_t id) { return (id * 1664525 + 1013904223) % USERS; }

NOINLINE uint64_t follow_referrals(const std::unordered_map<uint32_t, Session> &sessions) {
    uint64_t sum = 0;
    for (uint32_t hop = 0, id = 0; hop < HOPS; hop++) {
        id = sessions.find(id)->second.referrer;
        sum += id;
    }
    return sum;
}

int main(int argc, char **argv) {
    if (is_fixed(argc, argv)) {
        std::vector<uint32_t> referrers(USERS);
        for (uint32_t id = 0; id < USERS; id++) referrers[id] = referrer_of(id);
        uint64_t sum = 0;
        for (uint32_t hop = 0, id = 0; hop < HOPS; hop++) sum += id = referrers[id];
        return report(sum);
    }
    static auto &sessions = *new std::unordered_map<uint32_t, Session>(USERS);
    for (uint32_t id = 0; id < USERS; id++) sessions[id].referrer = referrer_of(id);
    return report(follow_referrals(sessions));
}
