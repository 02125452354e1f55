//! Makes an error of what a damaged file does to the library, which trusts much of what it reads.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;
use partwise_base::{Error, Result, error};

/// In a page of a list's items. One row may have them all, and a row is decoded whole.
const MOST_ITEMS: u32 = 1 << 26;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

pub fn unreadable(cause: ParquetError) -> Error {
    if let ParquetError::External(inner) = &cause {
        let through_io = inner
            .downcast_ref::<std::io::Error>()
            .and_then(|it| it.get_ref());
        if let Some(own) = through_io.unwrap_or(&**inner).downcast_ref::<Error>() {
            return own.clone();
        }
    }
    error!(
        Permanent,
        "it is damaged, or cannot be read ({cause}); fetch the file again"
    )
}

/// Catches the library's failed assertions, and keeps them from being printed.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                usual(info);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome
        .unwrap_or_else(|_| Err(wrong_page()))
        .map_err(unreadable)
}

fn wrong_page() -> ParquetError {
    ParquetError::General("its pages are not as it says".into())
}

/// Refuses the counts for which the library would ask for more memory than there is. That would end
/// the process, and cannot be caught.
pub struct CheckedPages<P> {
    pub pages: P,
    pub is_of_a_list: bool,
}

impl<P: PageReader> PageReader for CheckedPages<P> {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let page = self.pages.get_next_page()?;
        match &page {
            Some(Page::DictionaryPage {
                buf, num_values, ..
            }) if *num_values as usize > buf.len() * 8 => Err(wrong_page()),
            Some(page) if self.is_of_a_list && page.num_values() > MOST_ITEMS => Err(
                ParquetError::General(format!("a page has more than {MOST_ITEMS} items")),
            ),
            _ => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        self.pages.at_record_boundary()
    }
}

impl<P: PageReader> Iterator for CheckedPages<P> {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
