// Healthy: a cache that fills early and then evicts as much as it adds.
#include "stages.h"
#include <deque>
#include <unordered_map>
#include <vector>

static std::unordered_map<uint32_t, std::vector<uint64_t>> cache;
static std::deque<uint32_t> ages;

NOINLINE uint64_t respond(uint32_t key) {
    if (auto hit = cache.find(key); hit != cache.end()) return hit->second[0];
    if (ages.size() == 4000) {
        cache.erase(ages.front());
        ages.pop_front();
    }
    ages.push_back(key);
    return (cache[key] = std::vector<uint64_t>(256, process(key, 10)))[0];
}

int main() {
    uint64_t sum = 0;
    for (int request = 0; request < 24000; request++) {
        sum += respond(noise(request) % 8000);
    }
    return report(sum);
}
