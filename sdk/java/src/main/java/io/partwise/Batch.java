package io.partwise;

import java.time.ZoneId;
import java.util.List;
import java.util.Locale;

/** One batch as Partwise sends it. */
record Batch(long number, List<Column> columns, ZoneId zone, List<Row> rows) {
  record Column(String name, String type) {}

  /** A value for each column, as the text that JSON has for it, or null. */
  record Row(long id, String[] values) {}

  /** What is left of a name for matching, so that {@code loan_cnt} is {@code loanCnt}. */
  static String bare(String name) {
    return name.replaceAll("[_ -]", "").toLowerCase(Locale.ROOT);
  }

  /** The place of a property's column, or -1. */
  static int find(List<Column> columns, String property) {
    int found = -1;
    int count = 0;
    for (int place = 0; place < columns.size(); place++) {
      String name = columns.get(place).name();
      if (name.equals(property)) {
        return place;
      }
      if (bare(name).equals(bare(property))) {
        found = place;
        count++;
      }
    }
    if (count > 1) {
      throw new IllegalArgumentException("several columns could be " + property + "; rename one");
    }
    return found;
  }
}
