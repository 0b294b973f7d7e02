// Healthy: two busy workers, beside a pool of eight that is hardly ever needed.
#include "stages.h"
#include <condition_variable>
#include <future>
#include <vector>

static std::mutex mutex;
static std::condition_variable wake;
static int chores, swept;
static bool closing;

static void housekeeper() {
    std::unique_lock<std::mutex> lock(mutex);
    for (;; chores--, swept++) {
        wake.wait(lock, [] { return chores || closing; });
        if (!chores) return;
    }
}

static uint64_t worker(uint32_t id) {
    uint64_t sum = 0;
    for (int batch = 0; batch < 12; batch++) {
        sum += process(id + batch, 10000);
        std::lock_guard<std::mutex> lock(mutex);
        chores++;
        wake.notify_one();
    }
    return sum;
}

int main() {
    std::vector<std::future<void>> pool;
    for (int i = 0; i < 8; i++) pool.push_back(std::async(std::launch::async, housekeeper));
    auto a = std::async(std::launch::async, worker, 1), b = std::async(std::launch::async, worker, 2);
    uint64_t sum = a.get() + b.get();
    {
        std::lock_guard<std::mutex> lock(mutex);
        closing = true;
    }
    wake.notify_all();
    pool.clear();
    return report(sum + swept);
}
