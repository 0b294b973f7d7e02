// Thirty compiler passes each walk one large scattered tree. The cure fuses them into one walk.
#include "patient.h"

enum { NODES = 300000 };
typedef struct Node {
    struct Node *left, *right;
    uint64_t op, attributes[13];
} Node;
static Node pool[NODES];
static uint32_t order[NODES], used;

static Node *parse(uint32_t size) {
    if (!size) return NULL;
    Node *node = &pool[order[used++]];
    node->op = noise(used);
    uint32_t left = size > 64 ? size / 2 : size - 1; // Blocks branch; expressions lean left.
    node->left = parse(left);
    node->right = parse(size - 1 - left);
    return node;
}

#define TEN(X, p) X(p##0) X(p##1) X(p##2) X(p##3) X(p##4) X(p##5) X(p##6) X(p##7) X(p##8) X(p##9)
#define ALL(X) TEN(X, 1) TEN(X, 2) TEN(X, 3)
#define RULE(n) sum += (node->op >> n) * n;
#define WALK(name, rules) \
    NOINLINE static uint64_t name(const Node *node) { \
        uint64_t sum = 0; \
        for (; node; node = node->left) { \
            rules; \
            if (node->right) sum += name(node->right); \
        } \
        return sum; \
    }
#define PASS(n) WALK(pass_##n, RULE(n))
#define CALL(n) sum += pass_##n(root);
ALL(PASS)
WALK(fused_pass, ALL(RULE))

NOINLINE static uint64_t run_passes(const Node *root) {
    uint64_t sum = 0;
    ALL(CALL)
    return sum;
}

int main(int argc, char **argv) {
    for (uint32_t i = 0; i < NODES; i++) {
        uint32_t j = noise(i) % (i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    const Node *root = parse(NODES);
    return report(is_fixed(argc, argv) ? fused_pass(root) : run_passes(root));
}
