// Intersecting two random sorted lists branches unpredictably. The cure marks and counts, with no branch.
#include "patient.h"
#include <vector>
using List = std::vector<uint32_t>;

NOINLINE uint64_t count_common(const List &a, const List &b, List &only_a) {
    size_t i = 0, j = 0, kept = 0, common = 0;
    while (i < a.size() && j < b.size()) {
        if (a[i] < b[j]) only_a[kept++] = a[i++];
        else common += a[i] == b[j++];
    }
    return common;
}

NOINLINE uint64_t count_branchless(const List &a, const List &b, List &marks) {
    size_t common = 0;
    for (uint32_t doc : a) marks[doc] = 1;
    for (uint32_t doc : b) common += marks[doc];
    return common;
}

int main(int argc, char **argv) {
    List a, b, only_a(400000);
    for (uint32_t doc = 0; doc < 400000; doc++) {
        if (noise(doc) % 100 < 26) a.push_back(doc);
        if (noise(doc + 999999) % 100 < 26) b.push_back(doc);
    }
    auto count = is_fixed(argc, argv) ? count_branchless : count_common;
    uint64_t sum = 0;
    for (int query = 0; query < 900; query++) sum += count(a, b, only_a);
    return report(sum);
}
