// What happens to the sums of a product of floats before and after the main loop.
//
//   output[m][n] = activate(sum + bias[n] + residual[m][n])
//
// GATED: each run is four gates and four values, and gives four results.
// PIECE: without VECTOR_OUTPUT, the most elements of a row that one access can move.

struct alignas(PIECE * sizeof(Element)) Piece {
    Element elements[PIECE];
};

// Eight columns of a row. Those past the end repeat others and are never stored.
DEVICE void load_run(const Product& p, const Element* row, int column, float (&x)[8]) {
#if VECTOR_OUTPUT
    load_vectors(row + min(column, p.n - 8), x);
#else
    UNROLL for (int first = 0; first < 8; first += PIECE) {
        Piece piece = *(const Piece*)(row + min(column + first, p.n - PIECE));
        UNROLL for (int i = 0; i < PIECE; i++) x[first + i] = widen(piece.elements[i]);
    }
#endif
}

DEVICE void store_run(const Product& p, int batch, int row, int column, float (&x)[8]) {
    if constexpr (GATED) {
        UNROLL for (int i = 0; i < 4; i++) x[i] = p.activate(x[i]) * x[4 + i];
        u32 words[2] = {pack_halves(x[0], x[1]), pack_halves(x[2], x[3])};
        return store_words(p.output + (row * p.output_row_stride + column / 2), words, row < p.m && column < p.n);
    }
    UNROLL for (int i = 0; i < 8; i++) x[i] = p.activate(x[i]);
    Element* to = p.output + (batch * p.output_batch_stride + row * p.output_row_stride + column);
#if VECTOR_OUTPUT
    store_vectors(to, x, row < p.m && column < p.n);
#else
    UNROLL for (int first = 0; first < 8; first += PIECE) {
        Piece piece;
        UNROLL for (int i = 0; i < PIECE; i++) piece.elements[i] = narrow(x[first + i]);
        if (row < p.m && column + first < p.n) *(Piece*)(to + first) = piece;
    }
#endif
}

template <int SLAB_STEP>
struct Sums : Fragments<SLAB_STEP> {
    typedef Fragments<SLAB_STEP> Base;

    uint4 late_residual[Base::RUNS];

    // In f16 the sums start from the bias and residual, whose loads then overlap those of
    // the operands. In f32 that would show: every term would be rounded to their scale.
    DEVICE void start(const Product& p, int batch, int2 corner, bool with_addends) {
        UNROLL for (int run = 0; run < Base::RUNS; run++) {
            // Adding to minus zero changes nothing, so the compiler drops the addition.
            UNROLL for (int i = 0; i < 8; i++) this->at(run, i) = HALF && (BIAS || RESIDUAL) ? -0.0f : 0.0f;
            late_residual[run] = make_uint4(0, 0, 0, 0);
        }
        if (HALF && with_addends) add_addends(p, batch, corner);
    }

    DEVICE void end(const Product& p, int batch, int2 corner, bool with_addends) {
        if (!HALF && with_addends) add_addends(p, batch, corner);
    }

    DEVICE void add_addends(const Product& p, int batch, int2 corner) {
        float biases[Base::RUNS_PER_ROW][8];
        UNROLL for (int group = 0; group < Base::RUNS_PER_ROW && BIAS; group++) {
            load_run(p, p.bias + batch * p.bias_batch_stride, corner.x + Base::column_of(group), biases[group]);
        }
        UNROLL for (int run = 0; run < Base::RUNS; run++) {
            int row = min(corner.y + Base::row_of(run), p.m - 1), column = corner.x + Base::column_of(run);
            const Element* residual = p.residual + (batch * p.output_batch_stride + row * p.output_row_stride);
            float x[8];
            if (RESIDUAL && !LATE_RESIDUAL) load_run(p, residual, column, x);
            if (LATE_RESIDUAL) late_residual[run] = *(const uint4*)(residual + min(column, p.n - 8));
            UNROLL for (int i = 0; i < 8; i++) {
                if (BIAS) this->at(run, i) += biases[run % Base::RUNS_PER_ROW][i];
                if (RESIDUAL && !LATE_RESIDUAL) this->at(run, i) += x[i];
            }
        }
    }

    DEVICE void total(int run, float (&x)[8]) {
        if (LATE_RESIDUAL) load_vectors((const Element*)&late_residual[run], x);
        UNROLL for (int i = 0; i < 8; i++) x[i] = LATE_RESIDUAL ? x[i] + this->at(run, i) : this->at(run, i);
    }

    DEVICE void store(const Product& p, int batch, int2 corner) {
        UNROLL for (int run = 0; run < Base::RUNS; run++) {
            float x[8];
            total(run, x);
            store_run(p, batch, corner.y + Base::row_of(run), corner.x + Base::column_of(run), x);
        }
    }
};
