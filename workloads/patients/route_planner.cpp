// Readers take an rwlock exclusively. The cure takes it shared.
#include "patient.h"
#include <atomic>
#include <shared_mutex>
#include <thread>
#include <vector>

static std::shared_mutex map_lock;
static std::atomic<uint64_t> total;

NOINLINE void plan_route(uint64_t trip, bool shared) {
    uint64_t cost = 0;
    shared ? map_lock.lock_shared() : map_lock.lock();
    WORK(cost, trip, 300000);
    shared ? map_lock.unlock_shared() : map_lock.unlock();
    total += cost;
}

int main(int argc, char **argv) {
    bool fixed = is_fixed(argc, argv);
    std::vector<std::thread> planners;
    for (int t = 0; t < 3; t++)
        planners.emplace_back([=] {
            for (int trip = 0; trip < 1000; trip++) plan_route(trip * 3 + t, fixed);
        });
    for (auto &planner : planners) planner.join();
    return report(total);
}
