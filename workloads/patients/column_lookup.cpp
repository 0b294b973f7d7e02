// Forty instances of one template each scan a sorted column. The cure bisects.
#include "patient.h"
#include <algorithm>
#include <array>
#include <utility>

static bool fixed;
template <int Id> struct Column {
    std::array<uint32_t, 600 + Id> keys;
    Column() {
        for (size_t i = 0; i < keys.size(); i++) keys[i] = i * 3 + Id;
    }
};

template <class C> NOINLINE size_t find_slot(const C &column, uint32_t key) {
    if (fixed) return std::lower_bound(column.keys.begin(), column.keys.end(), key) - column.keys.begin();
    size_t slot = 0;
    while (slot < column.keys.size() && column.keys[slot] < key) slot++;
    return slot;
}

template <int Id> static Column<Id> column;
template <int... Id> uint64_t find_row(uint32_t key, std::integer_sequence<int, Id...>) {
    return (find_slot(column<Id>, key) + ...);
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    uint64_t sum = 0;
    for (int i = 0; i < 80000; i++) sum += find_row(1200 + i % 600, std::make_integer_sequence<int, 40>());
    return report(sum);
}
