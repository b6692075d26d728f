//! cuSPARSE's answers about how many elements a result has, which only its kernels could give.

use crate::{
    api::export,
    driver::{Out, put},
    values::operators,
};

/// Rows and columns.
type Matrix = [i64; 2];

export! {
    [cusparseCreateCsr, cusparseCreateCoo](out: Out<*mut Matrix>, rows: i64, columns: i64) {
        put(out, Box::into_raw(Box::new([rows, columns])))
    }
    [cusparseDestroySpMat](matrix: Option<Box<Matrix>>) {
        drop(matrix);
        Ok(())
    }
    [cusparseSpMatGetSize](matrix: &Matrix, rows: Out<i64>, columns: Out<i64>, elements: Out<i64>) {
        operators::note_uncomputed_read();
        put(rows, matrix[0]).and(put(columns, matrix[1])).and(put(elements, 0))
    }
}
