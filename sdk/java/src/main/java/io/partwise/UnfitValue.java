package io.partwise;

/** A value that its property cannot hold as it is. It always rejects its row. */
final class UnfitValue extends Exception {
  private static final long serialVersionUID = 1;

  UnfitValue(String message) {
    super(message, null, false, false);
  }

  @Override
  public String toString() {
    return getMessage();
  }
}
