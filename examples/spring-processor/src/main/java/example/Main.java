package example;

import example.TaxProcessor.Order;
import io.partwise.Partwise;
import org.springframework.batch.item.validator.ValidationException;

/** All that is new. */
public class Main {
  /** Partwise starts it, once for each slot. */
  public static void main(String[] arguments) {
    Partwise.processor(Order.class, new TaxProcessor()::process)
        .rejectOn(ValidationException.class)
        .run();
  }
}
